"""One schedule, for as long as it lives.

Each turn reads the facts, lets the core decide, has the events signed, and sleeps until a message
or the next tick. A release that changes these steps needs a new `SCHEDULE_QUEUE`.
"""

import asyncio
import zlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from temporalio import workflow
from temporalio.common import RawValue

from tickbook.core.evolve import fold
from tickbook.core.facts import Decision, Facts, Signing
from tickbook.core.rules import decide
from tickbook.core.rules.turn import GRACE
from tickbook.core.state import State
from tickbook.core.summary import summarize
from tickbook.core.values import iso
from tickbook.temporal import messages
from tickbook.temporal.messages import KnownReceipt, Loaded, Signed
from workflows.calls import call_locally
from workflows.page import StatusPage
from workflows.submissions import Submissions

_LARGEST_HISTORY_BYTES = 2 * 2**20
_OLDEST_FACTS = GRACE / 2
"""A run that is opened on such facts can still be taken on time."""
_QUIET = timedelta(seconds=5)


@workflow.defn(name=messages.SCHEDULE_WORKFLOW)
class ScheduleWorkflow:
    @workflow.init
    def __init__(self, schedule_id: str) -> None:
        self._id = schedule_id
        self._state: State | None = None
        self._news = False
        self._brought: Facts | None = None
        """The facts that came with the only news."""
        self._state_seen_at = workflow.info().workflow_start_time
        self._alarm: tuple[datetime, asyncio.Task[None]] | None = None
        self._submissions = Submissions(schedule_id, on_failed_start=self._take_note)
        self._rollover_events = 0
        self._page = StatusPage()
        for name in messages.SIGNALS:
            workflow.set_signal_handler(name, self._on_signal)
        for name in (messages.RUN_FINISHED, messages.NUDGE):
            workflow.set_update_handler(name, self._on_update)
        workflow.set_dynamic_signal_handler(self._on_unknown_signal)

    @workflow.run
    async def run(self, schedule_id: str) -> None:
        loaded = await call_locally("load_schedule", schedule_id, Loaded)
        self._state = loaded.state
        # Spread by schedule, so that those on one tick do not all roll over on one tick.
        spread = 0.75 + zlib.crc32(schedule_id.encode()) % 100 / 200
        self._rollover_events = int(loaded.rollover_events * spread)
        self._page = StatusPage(loaded.latest, searchable=loaded.searchable)
        while loaded.exists:
            await self._turn()
            if self._state:
                self._page.show(self._state)
            if self._state and self._state.finished and not self._news:
                return
            if not await self._wait_for_news():
                # Nothing is carried: the state, the commands and the claims are all stored.
                workflow.continue_as_new(schedule_id)

    @workflow.query(name=messages.JOURNAL_QUERY, description="The latest entries, newest first")
    def journal(self) -> list[dict[str, object]]:
        return self._page.entries()

    async def _turn(self) -> None:
        self._news = False
        facts, read_at = await self._facts()
        if facts.seq < self._seq:
            await self._start_again_from_the_database()
        self._state_seen_at = facts.now
        behind = facts.seq > self._seq
        decision = Decision(look_again=True) if behind else decide(self._id, self._state, facts)
        offered = decision.submissions
        if behind or decision.events or decision.answers:
            signed = await self._sign(decision)
            if signed.events != decision.events:
                self._take_note()
                return
            offered = [run for run in offered if run.id not in signed.submitted]
        if decision.closings:
            await call_locally("withdraw_runs", decision.closings, int)
        self._submissions.follow(self._state, offered)
        if decision.look_again:
            self._take_note()
        else:
            self._set_alarm(decision.wake_at, facts.now + (workflow.now() - read_at))

    async def _facts(self) -> tuple[Facts, datetime]:
        """Also gives when they were read, by Temporal's clock."""
        facts, self._brought = self._brought, None
        if facts and self._are_current(facts):
            return facts, min(facts.now, workflow.now())
        return await call_locally("read_facts", self._id, Facts), workflow.now()

    def _are_current(self, facts: Facts) -> bool:
        """An update may come after a later turn, or be kept by Temporal through an outage."""
        recent = abs(workflow.now() - facts.now) < _OLDEST_FACTS
        return recent and facts.now > self._state_seen_at and facts.seq == self._seq

    async def _start_again_from_the_database(self) -> None:
        """It has fewer receipts than this workflow knows of, so it may have lost commits."""
        known = KnownReceipt(schedule_id=self._id, seq=self._seq, seen_at=self._state_seen_at)
        await call_locally("confirm_receipt", known, bool)
        workflow.continue_as_new(self._id)

    async def _sign(self, decision: Decision) -> Signed:
        """Other events may have been stored first, as after a crash. The stored ones win."""
        signing = Signing(
            schedule_id=self._id,
            first_seq=self._seq + 1,
            events=decision.events,
            answers=decision.answers,
            submit=self._submissions.with_signing(decision.submissions),
        )
        signed = await call_locally("sign_receipt", signing, Signed, summarize(decision.events))
        self._page.add(signing.first_seq, signed.events)
        self._state = fold(self._state, signed.events)
        return signed

    def _set_alarm(self, moment: datetime | None, now: datetime) -> None:
        """`now` is the database's, as is `moment`, so Temporal's clock may differ from both."""
        if self._alarm and not self._alarm[1].done():
            if self._alarm[0] == moment:
                return
            self._alarm[1].cancel()
        self._alarm = (moment, asyncio.create_task(self._ring(moment, now))) if moment else None

    async def _ring(self, moment: datetime, now: datetime) -> None:
        wait = max(moment - now, timedelta(milliseconds=1))
        label = self._page.last_outcome() or f"until {iso(moment.replace(microsecond=0))}"
        await workflow.sleep(wait, summary=label)
        self._take_note()

    async def _wait_for_news(self) -> bool:
        """False if it is time to roll over. That waits for a quiet moment, to delay no run."""
        is_due = self._fullness() >= 1 and not self._news
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: self._news or self._is_overfull(),
                timeout=_QUIET if is_due else None,
                timeout_summary="before a rollover",
            )
        return self._news and not self._is_overfull()

    def _fullness(self) -> float:
        """Histories are kept short, because a restarted worker replays them all."""
        info = workflow.info()
        return max(
            info.get_current_history_length() / self._rollover_events,
            info.get_current_history_size() / _LARGEST_HISTORY_BYTES,
        )

    def _is_overfull(self) -> bool:
        """A busy schedule has no quiet moment. A rollover would cancel a submission under way."""
        return self._fullness() >= (2 if self._submissions.in_flight else 1.2)

    @property
    def _seq(self) -> int:
        return self._state.seq if self._state else 0

    def _take_note(self) -> None:
        self._news, self._brought = True, None

    def _on_signal(self, *payloads: object) -> None:
        # One with a forged payload never gets here: it cannot be decoded, and is dropped.
        if not payloads:
            workflow.logger.warning("dropped a signal that did not come through the API")
            return
        self._take_note()

    def _on_update(self, _message: object, facts: Facts | None) -> None:
        # The facts were read after this update's own news, but perhaps not after any other.
        self._news, self._brought = True, None if self._news else facts

    def _on_unknown_signal(self, name: str, _payloads: Sequence[RawValue]) -> None:
        workflow.logger.warning("dropped the unknown signal %r", name[:100])
