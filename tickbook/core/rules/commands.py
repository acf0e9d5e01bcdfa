"""What each command does.

A command that depends on the ticks before it may take several turns. It stays unanswered, and so
first in line, until they are all in the journal.
"""

from datetime import datetime

from tickbook.core import commands as c
from tickbook.core import events as e
from tickbook.core.facts import Decision, Facts
from tickbook.core.history import history_end
from tickbook.core.rules import outcomes, ticks
from tickbook.core.rules.turn import GRACE, MAX_ACTIVE_RUNS, Turn
from tickbook.core.runs import Attempt
from tickbook.core.state import Position
from tickbook.core.terms import PositionChange, Terms
from tickbook.core.timing.ticks import first_tick
from tickbook.core.values import UNIX_EPOCH, Window, ceil_second


class _Refused(Exception):
    def __init__(self, code: str, message: str) -> None:
        self.refusal = c.Refusal(code=code, message=message)


class _NotYet(Exception):
    """Something must happen first, and has been set going."""


def create(facts: Facts) -> Decision:
    if not facts.commands or not isinstance(order := facts.commands[0].order, c.Create):
        return Decision()
    command = facts.commands[0]
    at, actor = ceil_second(command.at), command.actor
    anchor = _anchor(order.terms, at)
    events: list[e.Event] = [
        e.Created(
            at=facts.now, actor=actor, effective_at=at, epoch=1, terms=order.terms, anchor=anchor
        )
    ]
    if order.position:
        events.append(_position_set(None, order.position, facts.now, at, actor))
    if order.paused:
        events.append(e.Paused(at=facts.now, actor=actor, effective_at=at))
    return Decision(events=events, answers=[c.Answer(command_id=command.id)], look_again=True)


def apply(turn: Turn, command: c.Command) -> None:
    try:
        run = _Handler(turn, command).carry_out()
    except _NotYet:
        turn.look_again = True
    except _Refused as refused:
        kind, refusal = command.order.kind, refused.refusal
        turn.record(
            e.CommandRefused(at=turn.now, actor=command.actor, command=kind, refusal=refusal)
        )
        turn.answers.append(c.Answer(command_id=command.id, refusal=refusal))
    else:
        turn.answers.append(c.Answer(command_id=command.id, run_id=run.id if run else None))


class _Handler:
    def __init__(self, turn: Turn, command: c.Command) -> None:
        self.turn = turn
        self.command = command
        self.now = turn.now
        self.actor = command.actor
        # The cursor is the journal's end, and lies at or past the last tick launched.
        self.effective_at = max(ceil_second(command.at), turn.state.cursor)

    def carry_out(self) -> Attempt | None:
        order = self.command.order
        if isinstance(order, c.CancelRun):
            # Its claim was marked when it was queued, so that a script stops with Temporal down.
            return None
        if self.turn.state.status == "ARCHIVED" and not isinstance(order, c.Archive | c.Restore):
            raise _Refused("archived", "the schedule is archived")
        match order:
            case c.RunNow():
                self._need_room()
                return self.turn.open("manual", "request", order.window, self.now, self.actor)
            case c.Rerun():
                return self._rerun()
            case c.Edit():
                self._edit(order)
            case c.Pause():
                self._pause()
            case c.Resume():
                self._resume()
            case c.Archive():
                self._archive()
            case c.SetPosition():
                self._set_position(order.position)
            case c.StartBackfill():
                self._start_backfill(order)
            case c.CancelBackfill():
                self._cancel_backfill()
            case c.Restore():
                self._restore(order.backed_up_at, order.cause)
            case c.Create():
                raise _Refused("exists", "the schedule already exists")
        self.turn.look_again = True  # The ticks and targets in hand predate this change.
        return None

    def _edit(self, order: c.Edit) -> None:
        state, terms = self.turn.state, order.terms
        new_epoch = terms.start_an_epoch_after(state.terms)
        if new_epoch or order.position or terms.policy != state.terms.policy:
            self._withdraw_run_ahead("the settings changed")
        resets_position = order.position is not None and state.terms.job.incremental
        if resets_position:
            self._recall_writers()
        if new_epoch and state.status == "ACTIVE":
            self._serve_earlier_ticks(none_may_run=resets_position)
            self._close_tail("edited")
        if terms != state.terms:
            same_phase = terms.timing == state.terms.timing
            self.turn.record(
                e.Edited(
                    at=self.now,
                    actor=self.actor,
                    effective_at=self.effective_at,
                    epoch=state.epoch + new_epoch,
                    terms=terms,
                    anchor=state.anchor if same_phase else _anchor(terms, self.effective_at),
                    backlog=not new_epoch and self._makes_ticks_overdue(terms),
                )
            )
        if order.position:
            self._write_position(order.position)

    def _pause(self) -> None:
        state = self.turn.state
        if state.status != "PAUSED" or state.stopped_by:
            self._stop("paused")
            self.turn.record(
                e.Paused(at=self.now, actor=self.actor, effective_at=self.effective_at)
            )

    def _resume(self) -> None:
        if self.turn.state.status != "ACTIVE":
            self._withdraw_run_ahead("the schedule had stopped")
            self._close_tail("paused")
            self.turn.record(
                e.Resumed(at=self.now, actor=self.actor, effective_at=self.effective_at)
            )

    def _archive(self) -> None:
        if self.turn.state.status != "ARCHIVED":
            self._stop("archived")
            self._cancel_backfill()
            self.turn.record(
                e.Archived(at=self.now, actor=self.actor, effective_at=self.effective_at)
            )

    def _restore(self, backed_up_at: datetime, cause: c.RestoreCause) -> None:
        """Whatever ran since the backup is unknown, also on a schedule that was paused then."""
        self._withdraw_run_ahead("the database was restored")
        turn, state = self.turn, self.turn.state
        turn.record(
            e.Restored(at=self.now, actor=self.actor, backed_up_at=backed_up_at, cause=cause)
        )
        if state.status == "ARCHIVED":
            return
        self._cancel_backfill()
        if state.status != "ACTIVE":
            self._close_tail("paused", until=ceil_second(backed_up_at))
        if state.status == "ACTIVE" or state.journal_start:
            self._enter(e.Gap, self.effective_at, "restored: outcome unknown")
        chosen = state.status == "PAUSED" and not state.stopped_by
        turn.record(
            e.Paused(
                at=self.now,
                actor=self.actor,
                effective_at=self.effective_at,
                forced_by=None if chosen else "held_after_restore",
            )
        )

    def _set_position(self, change: PositionChange) -> None:
        if self.turn.state.position is None:
            raise _Refused("not_incremental", "the schedule has no position")
        self._withdraw_run_ahead("the position was set")
        self._write_position(change)

    def _write_position(self, change: PositionChange) -> None:
        position = self.turn.state.position
        self.turn.record(_position_set(position, change, self.now, self.effective_at, self.actor))

    def _rerun(self) -> Attempt:
        turn, state = self.turn, self.turn.state
        target = turn.facts.reruns.get(self.command.id)
        if target is None:
            raise _Refused("not_rerunnable", "only an ended tick or a gap can be rerun")
        if state.terms.job.incremental:
            self._withdraw_run_ahead("a rerun takes the position")
        for run in state.active.values():
            if run.entry_window == target.window:
                raise _Refused("attempt_active", f"the entry's attempt {run.id} has not ended")
            if run.writes_position and state.terms.job.incremental:
                raise _Refused("position_busy", f"run {run.id} is writing the position")
        self._need_room()
        not_before = max(self.now, target.window.end)
        number = target.attempts + 1
        return turn.open("rerun", "request", target.window, not_before, self.actor, attempt=number)

    def _start_backfill(self, order: c.StartBackfill) -> None:
        state = self.turn.state
        if state.running_backfill or any(r.cause == "backfill" for r in state.active.values()):
            raise _Refused("backfill_running", "a backfill is running: cancel it, or let it end")
        self.turn.record(
            e.BackfillStarted(
                at=self.now,
                actor=self.actor,
                id=self.command.id,
                range=order.range,
                history_end=history_end(state, order.range),
                concurrency=order.concurrency,
                total=order.total,
            )
        )

    def _cancel_backfill(self) -> None:
        if backfill := self.turn.state.running_backfill:
            self.turn.record(
                e.BackfillEnded(at=self.now, actor=self.actor, id=backfill.id, cancelled=True)
            )

    def _need_room(self) -> None:
        if self.turn.full:
            raise _Refused("too_many_runs", f"a schedule has at most {MAX_ACTIVE_RUNS} open runs")

    def _withdraw_run_ahead(self, reason: str) -> None:
        if run := self.turn.ahead:
            self.turn.close(run, "CANCELLED", reason)
            raise _NotYet

    def _earlier_ticks(self) -> list[datetime]:
        if self.turn.state.status != "ACTIVE":
            return []
        return [tick for tick in ticks.ticks_ahead(self.turn) if tick <= self.effective_at]

    def _serve_earlier_ticks(self, *, none_may_run: bool) -> None:
        """A tick that has just come keeps its settings. An overdue one must not run on them.

        Of those that wait out a delay only the first can, since nothing would keep them apart.
        """
        turn, earlier = self.turn, self._earlier_ticks()
        waiting = (run for run in turn.waiting_runs() if run.trigger == "scheduled")
        if none_may_run or any(run.not_before > self.now + GRACE for run in waiting):
            superseded = earlier
        else:
            superseded = [tick for tick in earlier if ticks.lateness(turn, tick) > GRACE]
        if superseded:
            ticks.miss(turn, superseded, "superseded")
        elif earlier:
            ticks.start_or_skip(turn, earlier[0])
        if earlier:
            raise _NotYet

    def _recall_writers(self) -> None:
        """A run that has yet to read the position would take the new one for its own."""
        for run in self.turn.waiting_runs():
            if run.writes_position:
                self.turn.close(run, "CANCELLED", "the position was reset before it started")
        if self.turn.closings:
            raise _NotYet

    def _makes_ticks_overdue(self, terms: Terms) -> bool:
        shortened_by = self.turn.state.terms.policy.delay - terms.policy.delay
        late = [ticks.lateness(self.turn, tick) for tick in self._earlier_ticks()[:1]]
        return any(before <= GRACE < before + shortened_by for before in late)

    def _stop(self, reason: str) -> None:
        """Make sure that no scheduled run starts from here on, and close the journal's tail."""
        outcomes.recall_automatic(self.turn, f"the schedule was {reason} before it started")
        if self.turn.closings:
            raise _NotYet
        if earlier := self._earlier_ticks():
            ticks.miss(self.turn, earlier, reason)
            raise _NotYet
        self._close_tail(reason)

    def _close_tail(self, reason: str, until: datetime | None = None) -> None:
        """Account for the time since the last entry. Before the first tick there is none."""
        state, until = self.turn.state, until or self.effective_at
        if state.open_pause:
            self._enter(e.Excluded, until, "paused")
        elif state.journal_start:
            self._enter(e.Gap, until, state.stopped_by or reason)

    def _enter(self, kind: type[e.Gap | e.Excluded], until: datetime, reason: str) -> None:
        state = self.turn.state
        if state.cursor < until:
            window = Window(start=state.cursor, end=until)
            self.turn.record(
                kind(at=self.now, actor=self.actor, window=window, epoch=state.epoch, reason=reason)
            )


def _anchor(terms: Terms, saved_at: datetime) -> datetime | None:
    return first_tick(terms.timing, saved_at) if terms.timing else None


def _position_set(
    position: Position | None, change: PositionChange, now: datetime, at: datetime, actor: str
) -> e.PositionSet:
    before = position.watermark if position else None
    return e.PositionSet(
        at=now,
        actor=actor,
        effective_at=at,
        watermark_before=before,
        watermark_after=change.watermark or before or UNIX_EPOCH,
        ids_cleared=change.clear_ids,
    )
