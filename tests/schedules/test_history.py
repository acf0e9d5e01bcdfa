"""A schedule's workflow, as Temporal has it."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import cycle

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowUpdateFailedError
from temporalio.common import RawValue
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from tests.support import wait_for
from tests.support.client import SELDOM, unique
from tests.support.histories import (
    converter_of,
    histories,
    local_activities_in,
    signals_in,
    signed_events_in,
    signing_client,
    updates_in,
)
from tickbook.core.commands import Command, Pause
from tickbook.core.facts import Facts
from tickbook.core.rules.turn import GRACE
from tickbook.temporal.messages import Nudge
from workflows.schedule import ScheduleWorkflow


@pytest.fixture
async def temporal(stack):
    """A client without Tickbook's key, as the Temporal UI is."""
    return await Client.connect(stack.temporal_address)


async def test_the_histories_read_as_the_journal_and_replay(api, temporal):
    schedule = api.create()
    entry = api.entries(schedule, 2, state="SUCCEEDED")[0]
    api.edit(schedule, args=["x"])
    api.pause(schedule)
    api.rerun(schedule, entry)
    api.run_now(schedule)
    api.resume(schedule)
    while len(await histories(temporal, schedule)) < 2:
        api.ended(api.run_now(schedule))
    api.call("DELETE", f"/schedules/{schedule}")
    await temporal.get_workflow_handle(f"schedule/{schedule}").result()

    recorded = await histories(temporal, schedule)
    assert [event for each in recorded for event in signed_events_in(each)] == api.events(schedule)
    signals = {name: news for each in recorded for name, news in signals_in(each)}
    assert signals.keys() >= {"pause", "resume", "edit-epoch", "rerun-gap", "run-now"}
    assert signals["pause"]["actor"] == "owner"
    updates = {name: news for each in recorded for name, news in updates_in(each)}
    assert updates["run-finished"]["report"]["outcome"]["state"] == "SUCCEEDED"
    activities = {name for each in recorded for name, _ in local_activities_in(each)}
    assert activities >= {"fetch_script", "submit_compute", "sign_receipt"}

    replayer = Replayer(
        workflows=[ScheduleWorkflow],
        workflow_runner=UnsandboxedWorkflowRunner(),
        data_converter=converter_of(api.stack),
    )
    for history in recorded:
        await replayer.replay_workflow(history)


async def test_a_full_history_rolls_over_once_its_schedule_is_quiet(api, temporal):
    schedule = api.create(**SELDOM)
    handle = temporal.get_workflow_handle(f"schedule/{schedule}")

    async def awaits_a_rollover():
        labels = [
            event.user_metadata.summary.data for event in (await handle.fetch_history()).events
        ]
        return b'"before a rollover"' in labels

    steps = cycle([api.pause, api.resume])
    while not await awaits_a_rollover():
        next(steps)(schedule)
    while await awaits_a_rollover():  # The handle follows the workflow to its next history.
        await asyncio.sleep(0.1)
    assert api.ended(api.run_now(schedule))["state"] == "SUCCEEDED"


async def test_its_page_reads_as_a_journal_and_keeps_its_name_as_text(api, temporal):
    schedule = api.create("exit 3", name=f"{unique()} [a](b) | *c*")
    api.entries(schedule, state="FAILED")
    api.settle(schedule)
    handle = temporal.get_workflow_handle(f"schedule/{schedule}")

    shown = ("window_start", "window_end", "kind", "state", "reason")
    ended = [{key: entry[key] for key in shown} for entry in api.journal(schedule)[:-1]]
    answer = [{key: entry[key] for key in shown} for entry in await handle.query("journal")]
    assert answer == ended[::-1][:10]
    details = (await handle.query("__temporal_workflow_metadata")).current_details
    assert r"\[a\]\(b\) \| \*c\*** runs `every 1s` in UTC." in details
    assert "It is **PAUSED**" in details
    assert r" FAILED\: exit code 3" in details


async def test_cancelling_a_run_shows_in_the_history(api, temporal):
    schedule = api.create("sleep 600", **SELDOM)
    run = api.run_now(schedule)
    api.post(f"/runs/{run}/cancel")
    assert api.ended(run)["reason"] == "cancelled by owner"
    recorded = await histories(temporal, schedule)
    asked = dict(signal for each in recorded for signal in signals_in(each))["cancel-run"]
    assert (asked["actor"], asked["order"]["run_id"]) == ("owner", run)


async def test_a_malformed_or_unsigned_message_changes_nothing_and_wedges_nothing(api, temporal):
    schedule = api.create(**SELDOM)
    handle = temporal.get_workflow_handle(f"schedule/{schedule}")
    first_run = (await handle.describe()).run_id
    not_json = RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"\xff{"))
    forged = {"id": "cmd_x", "actor": "owner", "at": "2026-01-01", "order": {"kind": "pause"}}
    for name in ("pause", "edit-epoch", "run-finished", "no-such-signal"):
        for args in ([], [forged], [not_json], [1, 2, 3]):
            await handle.signal(name, args=args)
            with suppress(WorkflowUpdateFailedError):
                await handle.execute_update(name, args=args)

    assert api.ended(api.run_now(schedule))["state"] == "SUCCEEDED"
    kinds = [event["type"] for event in api.events(schedule)]
    assert kinds == ["created", "attempt_opened", "attempt_ended"]
    status = (await temporal.get_workflow_handle(handle.id, run_id=first_run).describe()).status
    assert status in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


async def test_a_run_that_is_due_at_once_needs_no_activity_but_its_signing(api, temporal):
    schedule = api.create(**SELDOM)
    runs = [api.ended(api.run_now(schedule))["id"] for _ in range(3)]
    api.pause(schedule)

    recorded = await histories(temporal, schedule)
    results = (result for each in recorded for _, result in local_activities_in(each))
    submitted = {run for result in results for run in result.get("submitted", [])}
    assert submitted and submitted <= set(runs[1:])  # The first has its script fetched.


async def test_only_current_facts_in_an_update_are_acted_on(api):
    schedule = api.create(**SELDOM)
    handle = (await signing_client(api.stack)).get_workflow_handle(f"schedule/{schedule}")

    async def is_obeyed(seq, read_at):
        pause = Command(id=unique(), actor="owner", at=read_at, order=Pause())
        facts = Facts(now=read_at, seq=seq, commands=[pause])
        await handle.execute_update("nudge", args=[Nudge(why="a test"), facts])
        return api.schedule(schedule)["state"] == "PAUSED"

    before_a_turn = datetime.now(UTC)
    assert not await is_obeyed(0, datetime.now(UTC))
    assert not await is_obeyed(1, before_a_turn)
    assert not await is_obeyed(2, datetime.now(UTC))
    assert not await is_obeyed(1, datetime.now(UTC) + timedelta(hours=1))
    read_at = datetime.now(UTC)
    wait_for(lambda: datetime.now(UTC) > read_at + GRACE)
    assert not await is_obeyed(1, read_at)
    # A busy machine may deliver some of these too late.
    assert any([await is_obeyed(1, datetime.now(UTC)) for _ in range(5)])


async def test_a_run_is_signed_though_its_workflow_was_ended_meanwhile(api, temporal, tmp_path):
    schedule = api.create(f'until [ -e "{tmp_path}/go" ]; do sleep 0.05; done', **SELDOM)
    run = api.run_now(schedule)
    wait_for(lambda: api.run(run)["state"] == "RUNNING")
    await temporal.get_workflow_handle(f"schedule/{schedule}").terminate()
    (tmp_path / "go").touch()
    assert api.ended(run, 20)["state"] == "SUCCEEDED"


async def test_a_schedule_can_be_found_by_its_name_and_state(api, temporal):
    schedule = api.create(**SELDOM)
    name = api.pause(schedule)["name"]
    query = f"TickbookName = '{name}' AND TickbookState = 'PAUSED'"
    found = []
    while not found:
        found = [workflow.id async for workflow in temporal.list_workflows(query)]
    assert found == [f"schedule/{schedule}"]


@pytest.mark.parametrize("ending", ["terminate", "cancel"])
async def test_an_ended_workflow_restarts_by_itself(api, temporal, ending):
    schedule = api.create()
    api.entries(schedule, state="SUCCEEDED")
    await getattr(temporal.get_workflow_handle(f"schedule/{schedule}"), ending)()
    before = len(api.journal(schedule))
    wait_for(lambda: any(e["state"] == "SUCCEEDED" for e in api.journal(schedule)[before + 2 :]))
    api.verified(schedule)
