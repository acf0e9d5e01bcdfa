from contextlib import closing
from importlib.resources import files

from tests.support import Smtp, wait_for
from tests.support.client import Api, unique
from tests.team.samples import until
from tickbook.receipts.envelope import read_public_keys
from tickbook.receipts.verify import read_checkpoint, verify
from tickbook.store.database import create_pool

WITHOUT_HOLES = {"skip_if_running": False, "catch_up": "all"}
"""On a slow machine, a tick would otherwise be skipped or missed now and then."""


def address():
    return f"{unique()}@example.com"


def subjects(smtp, to):
    return [message["Subject"] for message in smtp.mail_to(to)]


def test_a_streak_of_failures_is_one_mail_and_its_end_another(api, smtp, tmp_path):
    to, name = [address(), address()], unique("Zürich")
    schedule = api.create(f"test -e {tmp_path}/fixed", name=name, notify=to, **WITHOUT_HOLES)
    api.entries(schedule, 3, state="FAILED")
    (tmp_path / "fixed").touch()
    api.entries(schedule, 3, state="SUCCEEDED")
    api.settle(schedule)
    wait_for(lambda: all(any("recovered" in s for s in subjects(smtp, each)) for each in to))

    for each in to:
        told = [subject for subject in subjects(smtp, each) if "hole" not in subject]
        assert told == [f"[Tickbook] {name} is failing", f"[Tickbook] {name} has recovered"]
    assert "exit code 1" in smtp.mail_to(to[0])[0].get_body().get_content()
    keys = read_public_keys(api.get("/receipts/key")["pem"].encode())
    for message in smtp.mail_to(to[0]):
        (attachment,) = message.iter_attachments()
        checkpoint = read_checkpoint(attachment.get_content(), keys)
        assert verify(api.export(schedule).splitlines(), keys, checkpoint)


def test_a_row_of_holes_is_one_mail(api, smtp, tmp_path):
    to = address()
    schedule = api.create(until(tmp_path / "go"), notify=[to])
    api.entries(schedule, 3, state="SKIPPED")
    api.pause(schedule)
    (tmp_path / "go").touch()
    (subject,) = wait_for(lambda: subjects(smtp, to))
    assert subject.endswith("left a hole")


def test_being_disabled_is_mailed_and_a_name_stays_text_in_the_subject(api, smtp):
    to, name = address(), f"{unique()} =?utf-8?q?a=0D=0AX-Added:_yes?="
    api.create(definition={"uri": "store://absent.sh"}, name=name, notify=[to])
    wait_for(lambda: any(each.endswith("was auto-disabled") for each in subjects(smtp, to)), 60)
    last = smtp.mail_to(to)[-1]
    assert "X-Added" not in last
    assert name in last.get_body().get_content()
    assert "script_missing" in last.get_body().get_content()


def test_a_deferred_recipient_is_tried_again_and_delays_no_other(api, smtp, tmp_path):
    deferred, unknown, accepted = to = [address(), address(), address()]
    smtp.replies |= {deferred: "450 Try again later", unknown: "550 No such mailbox"}
    schedule = api.create(f"test -e {tmp_path}/fixed", notify=to, **WITHOUT_HOLES)
    api.entries(schedule, state="FAILED")
    (tmp_path / "fixed").touch()
    wait_for(lambda: len(smtp.mail_to(accepted)) == 2, 60)
    assert smtp.mail_to(deferred) == []

    del smtp.replies[deferred]
    wait_for(lambda: subjects(smtp, deferred) == subjects(smtp, accepted), 120)


class RefusesTheFirst(Smtp):
    refused = False

    async def handle_DATA(self, server, session, envelope):
        if self.refused:
            return await super().handle_DATA(server, session, envelope)
        self.refused = True
        return "554 Refused for good"


def test_a_server_that_is_down_or_refuses_a_notice_holds_up_no_tick_and_no_later_mail(
    new_stack, tmp_path
):
    to, server = address(), RefusesTheFirst()
    api = Api(new_stack(env=server.env))
    schedule = api.create(f"test -e {tmp_path}/fixed", notify=[to], **WITHOUT_HOLES)
    api.entries(schedule, state="FAILED")
    (tmp_path / "fixed").touch()
    api.entries(schedule, 3, state="SUCCEEDED")
    api.settle(schedule)
    with closing(server.start()):
        assert wait_for(lambda: subjects(server, to), 60)[0].endswith("has recovered")


async def test_notices_that_the_first_release_queued_go_to_each_recipient_in_order(stack):
    migrations = files("tickbook.store") / "migrations"
    async with await create_pool(stack.database_url, 1) as pool, pool.acquire() as sql:
        await sql.execute("BEGIN; CREATE SCHEMA earlier; SET LOCAL search_path = earlier")
        await sql.execute((migrations / "001_initial.sql").read_text())
        await sql.execute(
            """INSERT INTO outbox VALUES ('org', 'sch', 9, 'recovered', '{a@x.org}'),
                                         ('org', 'sch', 4, 'failing', '{a@x.org,b@x.org}')"""
        )
        await sql.execute((migrations / "007_outbox.sql").read_text())
        queues = await sql.fetch(
            """SELECT min(destination), array_agg(kind ORDER BY n) FROM outbox
               GROUP BY queue ORDER BY 1"""
        )
        await sql.execute("ROLLBACK")
    assert dict(queues) == {"a@x.org": ["failing", "recovered"], "b@x.org": ["failing"]}
