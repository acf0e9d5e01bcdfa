import threading
from contextlib import ExitStack
from datetime import datetime, timedelta

import pytest
from standardwebhooks import Webhook

from tests.support import wait_for
from tests.support.client import SELDOM, Api, in_seconds, unique
from tests.support.receiver import receiving
from tests.team.samples import until

WITHOUT_HOLES = {"skip_if_running": False, "catch_up": "all"}
MARKUP = "<!channel> @here <https://example.com|click> [a](b)"


@pytest.fixture
def channel(api):
    """Saves a channel to a new local service, which also gets the attributes `to` and `secret`."""
    with ExitStack() as servers:

        def make(form="{}", *answer, api=api):
            service, name = servers.enter_context(receiving(*answer)), unique()
            url = form.format(service.url, place=service.url.removeprefix("http://"))
            saved = api.call("PUT", f"/channels/{name}", {"url": url})
            service.name, service.to, service.secret = name, f"channel:{name}", saved["secret"]
            return service

        yield make


def in_turn(*answers):
    left = list(answers)
    return lambda request: left.pop(0) if left else (200, {}, "ok")


def kinds(webhook):
    return [body["type"].removeprefix("schedule.") for body in webhook.bodies()]


def test_a_failure_and_its_recovery_reach_each_service(api, channel, tmp_path):
    hook, slack, teams = channel(), channel("slack+{}/services/T/B/X"), channel("teams+{}")
    pager = channel("pagerduty+http://RoutingKey@{place}/v2/enqueue", lambda _: (202, {}, {}))
    mattermost = channel("mmost://{place}/token")
    services, name = [hook, slack, teams, pager, mattermost], f"{unique()} {MARKUP}"
    identity = api.post("/identities", {"name": unique(), "env": {"TOKEN": "very-secret"}})
    schedule = api.create(
        f'echo "{MARKUP} $TOKEN"; test -e {tmp_path}/fixed',
        name=name,
        run_as=identity["id"],
        notify=[each.to for each in services],
        **WITHOUT_HOLES,
    )
    api.entries(schedule, 2, state="FAILED")
    (tmp_path / "fixed").touch()
    wait_for(lambda: all(len(each.taken) == 2 for each in services), 60)
    api.settle(schedule)

    failed, recovered = (Webhook(hook.secret).verify(r.body, r.headers) for r in hook.taken[:2])
    assert (failed["type"], recovered["type"]) == ("schedule.failing", "schedule.recovered")
    data = failed["data"]
    assert (data["schedule"], data["link"]) == (name, f"{api.stack.url}/schedules/{schedule}")
    assert data["command"] == f"tickbook rerun {schedule} {data['window_start']}"
    assert data["log"].startswith(MARKUP) and "exit code 1" in data["reason"]
    assert not any(b"very-secret" in r.body for each in services for r in each.taken)

    opened, resolved = pager.bodies()[:2]
    assert (opened["event_action"], resolved["event_action"]) == ("trigger", "resolve")
    assert opened["dedup_key"] == resolved["dedup_key"]
    assert opened["routing_key"] == "RoutingKey" and "authorization" not in pager.seen[0].headers
    assert opened["payload"].keys() >= {"summary", "source", "severity"}
    for text in (slack.bodies()[0]["text"], mattermost.bodies()[0]["text"]):
        assert "is failing" in text and "<!channel>" not in text and "@here" not in text
    card = teams.bodies()[0]["attachments"][0]["content"]
    assert {block["type"] for block in card["body"]} == {"RichTextBlock"}


def test_a_service_in_trouble_loses_no_notice_and_delays_no_other(api, channel):
    answering = threading.Event()
    hanging = channel("{}", lambda _: (answering.wait(60), (200, {}, "ok"))[1])
    limited = channel("{}", in_turn((429, {"Retry-After": 3}, "slow down")))
    broken, sound, elsewhere = channel("{}", in_turn((503, {}, "down"))), channel(), channel()
    moved = channel("{}", in_turn((307, {"Location": elsewhere.url}, "")))
    others = [limited, broken, moved, sound]
    api.create("false", notify=[each.to for each in (hanging, *others)], **WITHOUT_HOLES)
    wait_for(lambda: hanging.seen and all(each.taken for each in others), 60)
    assert not hanging.taken and not elsewhere.seen
    answering.set()
    wait_for(lambda: hanging.taken)
    refused, taken = limited.seen[:2]
    assert taken.at - refused.at >= 3
    assert taken.headers["webhook-id"] == refused.headers["webhook-id"]


@pytest.mark.slow
def test_a_notice_outlives_a_worker_that_is_killed_while_it_sends(new_stack, channel):
    api, killed = Api(new_stack()), threading.Event()
    hook = channel(
        "{}", lambda _: (200 if killed.is_set() else killed.wait() and 500, {}, ""), api=api
    )
    api.create("false", notify=[hook.to], **WITHOUT_HOLES)
    wait_for(lambda: hook.seen)
    api.stack.kill("worker")
    killed.set()
    assert wait_for(lambda: kinds(hook), 90) == ["failing"]


def test_a_slow_run_and_a_region_with_no_worker_are_late(api, channel, tmp_path):
    slow, unserved = channel(), channel()
    schedule = api.create_due(until(tmp_path / "go"), notify=[slow.to], deadline_seconds=1)
    api.create_due(region=unique(), notify=[unserved.to], deadline_seconds=1)
    wait_for(lambda: kinds(slow) == kinds(unserved) == ["late"])
    assert api.schedule(schedule)["late"] and api.journal(schedule)[0]["late"]
    assert f'schedule_id="{schedule}"}} 1.0' in metric(api, "late")
    assert schedule not in metric(api, "last_success_timestamp_seconds")

    (tmp_path / "go").touch()
    wait_for(lambda: kinds(slow) == ["late", "recovered"])
    assert schedule in metric(api, "last_success_timestamp_seconds")
    assert "late" in [event["type"] for event in api.events(schedule)] and api.verified(schedule)


def metric(api, name):
    lines = api.http.get("/metrics").text.splitlines()
    return "\n".join(line for line in lines if line.startswith(f"tickbook_schedule_{name}{{"))


@pytest.mark.parametrize("count", [4, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.timeout(600)
def test_the_dependants_of_a_failing_upstream_share_one_notice(request, channel, tmp_path, count):
    api = request.getfixturevalue("api")
    if count > 40:
        api = Api(request.getfixturevalue("new_stack")(env={"TICKBOOK_MAX_SCHEDULES": "300"}))
    hook = channel(api=api)
    pager = channel("pagerduty+http://key@{place}", api=api)
    fields = {"windows": "whole", "notify": [hook.to, pager.to]}
    fields |= {"interval": "1h", "start_at": in_seconds(5 + count * 3 // 5)}
    upstream = api.create(f"test -e {tmp_path}/fixed", **fields)
    fields |= {"deadline_seconds": 2, "definition": {"uri": api.script("true")}}
    dependants = [api.create(after=[upstream], **fields)]
    for n in range(1, count):  # Every other one waits at second hand.
        dependants.append(api.create(after=[dependants[n - 1] if n % 2 else upstream], **fields))

    def all_are(late):
        # On a slow machine the last ones are created after the tick, and have no entry.
        start = datetime.fromisoformat(fields["start_at"]) - timedelta(seconds=1)
        flags = [
            each["late"]
            for each in api.all("/schedules")
            if each["id"] in dependants and datetime.fromisoformat(each["created_at"]) < start
        ]
        queues = (api.get(f"/channels/{each.name}")["queued"] for each in (hook, pager))
        return set(flags) == {late} and not any(queues)

    wait_for(lambda: all_are(True) and "failing" in kinds(hook), 60 + 2 * count)
    assert sorted(kinds(hook)) == ["failing", "late"]
    (tmp_path / "fixed").touch()
    api.rerun(upstream, api.journal(upstream)[0])
    wait_for(lambda: all_are(False), 60 + count)
    assert sorted(kinds(hook)) == ["failing", "late", "recovered", "recovered"]
    last_action = {body["dedup_key"]: body["event_action"] for body in pager.bodies()}
    assert (len(pager.taken), list(last_action.values())) == (4, ["resolve"] * 2)


def test_a_channel_keeps_its_url_secret_and_can_be_tested(api, channel):
    hook = channel("{}/secret-path", in_turn((404, {}, "gone")))
    path = f"/channels/{hook.name}"
    assert api.post(f"{path}/test")["last_error"] == api.get(path)["last_error"]
    assert api.get(path)["last_error"] == "the service answered 404"
    assert api.post(f"{path}/test")["delivered"] and kinds(hook) == ["test"]
    shown = str([api.get(path), api.all("/channels")])
    assert "secret-path" not in shown and hook.secret not in shown

    schedule = api.create(notify=[hook.to], **SELDOM)
    assert api.call("DELETE", path, expect=(409,))["code"] == "in_use"
    (warning,) = api.edit(schedule, notify=["channel:absent"])["warnings"]
    assert "tickbook channel set absent" in warning
    api.call("DELETE", path)


@pytest.mark.parametrize(
    "url", ["oncall", "file:///etc/passwd", "https://", "pagerduty://", "discord://1/2?template=a"]
)
def test_what_is_no_channel_is_refused(api, url):
    refusal = api.call("PUT", "/channels/refused", {"url": url}, expect=(400, 422))
    assert "url" in str(refusal)
