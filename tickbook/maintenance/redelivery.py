"""Signals a schedule again when it has not acted on a command, a claim or a tick in time."""

from datetime import timedelta

from tickbook.runner.runner import Runner
from tickbook.store import claims, commands, health
from tickbook.store.database import Pool
from tickbook.temporal.signals import Signals, send_all

_LATE = timedelta(seconds=20)


class Redelivery:
    def __init__(self, pool: Pool, signals: Signals, runner: Runner) -> None:
        self._pool = pool
        self._signals = signals
        self._runner = runner

    async def commands(self) -> None:
        due = await commands.due_for_nudge(self._pool)
        await send_all(self._signals.command(*each) for each in due)

    async def _remind(self, reminder: claims.Reminder) -> bool:
        news = "has ended" if reminder.report else "is still waiting"
        delivered = await self._signals.nudge(reminder.schedule_id, f"{reminder.run_id} {news}")
        if delivered:
            await claims.note_delivered(self._pool, reminder)
        return delivered

    async def claims(self) -> None:
        if due := await claims.due_for_nudge(self._pool):
            handled = await self._runner.handle_reminders([each.run_id for each in due])
            await send_all(self._remind(each) for each in due if each.run_id not in handled)

    async def overlaps(self) -> None:
        """A schedule sets no timer for the tick after a new run, which nearly always ends first."""
        meeting = await claims.meeting_a_tick(self._pool)
        await send_all(self._tell_of_overlap(*each) for each in meeting.items())

    async def _tell_of_overlap(self, schedule_id: str, run_ids: list[str]) -> bool:
        delivered = await self._signals.nudge(schedule_id, f"{run_ids[0]} has lasted until a tick")
        if delivered:
            await claims.note_met(self._pool, run_ids)
        return delivered

    async def ticks(self) -> None:
        overdue = await health.overdue(self._pool, _LATE)
        late = [schedule_id for schedule_id, each in overdue.items() if each.why == "late"]
        await send_all(self._signals.nudge(each, "a tick is overdue") for each in late)
