"""Reading what a schedule's decisions need, and signing what it decides."""

import time

import structlog
from temporalio import activity

from tickbook.core.events import AttemptOpened, Event
from tickbook.core.facts import Closing, Facts, Signing
from tickbook.core.summary import summarize
from tickbook.maintenance.wakeups import Wakeups
from tickbook.runner.announcing import Announcer
from tickbook.runner.runner import Runner
from tickbook.service import Service
from tickbook.store import claims, entries, facts, journals, receipts
from tickbook.store.database import persistently
from tickbook.store.group_commit import GroupCommit
from tickbook.temporal.messages import LATEST_ENTRIES, KnownReceipt, Loaded, Signed, Submission

log = structlog.get_logger()


class JournalActivities:
    def __init__(
        self,
        service: Service,
        wakeups: Wakeups,
        announcer: Announcer,
        runner: Runner,
        searchable_from: float,
    ) -> None:
        self._service = service
        self._wakeups = wakeups
        self._runner = runner
        self._pool = service.pool
        self._group_commit = GroupCommit(service.pool, service.keyring, announcer.is_overloaded)
        self._searchable_from = searchable_from
        self._announcer = announcer

    @activity.defn
    async def load_schedule(self, schedule_id: str) -> Loaded:
        state = await persistently(lambda: receipts.load_state(self._pool, schedule_id))
        rollover_events = self._service.settings.rollover_events
        return Loaded(
            exists=state is not None
            or await persistently(lambda: journals.exists(self._pool, schedule_id)),
            state=state,
            latest=await persistently(
                lambda: entries.latest(self._pool, schedule_id, LATEST_ENTRIES)
            ),
            rollover_events=rollover_events,
            searchable=time.monotonic() >= self._searchable_from,
        )

    @activity.defn
    async def read_facts(self, schedule_id: str) -> Facts:
        """Ticks are computed here, so that a replay depends on neither tzdata nor croniter."""
        since = self._announcer.overloaded_since()
        found = await persistently(lambda: facts.read(self._pool, [schedule_id], since))
        return found[schedule_id]

    @activity.defn
    async def sign_receipt(self, signing: Signing) -> Signed:
        stored, wakeup = await self._group_commit.append(signing)
        if wakeup:
            self._wakeups.send_soon(wakeup)
        if stored:
            last_seq = signing.first_seq + len(stored) - 1
            self._service.witness.saw_receipt(signing.schedule_id, last_seq, stored[-1].at)
        log.debug(summarize(stored), schedule=signing.schedule_id, seq=signing.first_seq)
        submitted = await self._submit(signing, stored)
        return Signed(first_seq=signing.first_seq, events=stored, submitted=submitted)

    async def _submit(self, signing: Signing, stored: list[Event]) -> list[str]:
        opened = (event.run for event in stored if isinstance(event, AttemptOpened))
        if runs := [run for run in opened if run.id in signing.submit]:
            submission = Submission(schedule_id=signing.schedule_id, job=runs[0].job, runs=runs)
            if await self._runner.hold(submission):
                return [run.id for run in runs]
        return []

    @activity.defn
    async def confirm_receipt(self, known: KnownReceipt) -> bool:
        """False if the database has lost it, in which case every schedule is now held."""
        witness = self._service.witness
        return await persistently(
            lambda: witness.confirm_receipt(known.schedule_id, known.seq, known.seen_at)
        )

    @activity.defn
    async def withdraw_runs(self, closings: list[Closing]) -> int:
        await persistently(lambda: claims.close_unlaunched(self._pool, closings))
        return len(closings)
