"""One schedule's rules in a simulated world, with a clock that jumps from event to event.

It stands in for the database and the runner, as plainly as it can, so that years take seconds.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import islice

from tickbook.core import commands as c
from tickbook.core import events as e
from tickbook.core.audit import Audit
from tickbook.core.entries import entries_of
from tickbook.core.facts import COMMANDS_PER_TURN, Facts, Target, ticks_to_weigh
from tickbook.core.history import cut_into_windows
from tickbook.core.leads import usual_lead
from tickbook.core.rules import decide
from tickbook.core.rules.outcomes import start_deadline
from tickbook.core.rules.recovery import RETRIES_AT_ONCE, recovers_itself
from tickbook.core.rules.turn import GRACE
from tickbook.core.runs import Claim, Outcome, Report, never_started
from tickbook.core.state import State
from tickbook.core.terms import Job, Policy, Terms
from tickbook.core.timing.ticks import parse_timing
from tickbook.core.values import SECOND, Window
from tickbook.notify.notices import notice_of

JOB = Job(
    script="store://job.py", recipe_sha256="0", run_as="me", region="local", timeout_seconds=3600
)
MOMENT = timedelta(milliseconds=1)


def at(text):
    """`10:00` is on 2026-01-01, and all times are in UTC."""
    day = "" if "T" in text else "2026-01-01T"
    return datetime.fromisoformat(day + text).replace(tzinfo=UTC)


def span(start, end):
    return Window(start=at(start), end=at(end))


def terms(timing, timezone=None, name="job", job=JOB, **policy):
    kind = "cron" if " " in timing or "@" in timing else "interval"
    parsed = parse_timing(**{kind: timing}, timezone=timezone, min_interval_seconds=1)
    return Terms(name=name, timing=parsed, job=job, policy=Policy(**policy))


@dataclass
class Row:
    window: Window
    kind: str
    epoch: int
    state: str
    reason: str | None
    needs_recovery: bool
    attempts: list = field(default_factory=list)
    retry: int = 0
    retry_at: datetime | None = None

    def target(self):
        details = {"retry": self.retry, "retry_at": self.retry_at}
        return Target(window=self.window, attempts=len(self.attempts), **details)


class World:
    """`script(run)` gives (seconds, end state), or None for a start that fails."""

    def __init__(self, now, terms, script=lambda run: (1, "SUCCEEDED"), **creation):
        self.now = now
        self.script = script
        self.harvest = lambda run: None
        self.has_worker = self.has_slot = True
        self.crowd = 0
        self.audit = Audit()
        self.state = None
        self.events, self.notices, self.launches = [], [], []
        self.rows, self.holes = {}, {}
        self.claims, self.endings, self.answers = {}, {}, {}
        self.queue = []
        self.wake_at = None
        self.send(c.Create(terms=terms, **creation))

    def send(self, order):
        command = self.accept(order)
        self.settle()
        return self.answers[command.id]

    def accept(self, order):
        """The API takes a command, whether or not a worker is there to hear of it."""
        number = len(self.answers) + len(self.queue)
        self.queue.append(c.Command(id=f"cmd{number}", actor="owner", at=self.now, order=order))
        return self.queue[-1]

    def edit(self, **changes):
        return self.send(c.Edit(terms=self.state.terms.model_copy(update=changes)))

    def rerun(self, start):
        return self.send(c.Rerun(window_start=at(start)))

    def run_until(self, end):
        end = at(end) if isinstance(end, str) else end
        self.settle()
        while (soonest := min(self._alarms(), default=end + MOMENT)) <= end:
            self.now = max(self.now, soonest)
            self.settle()
        self.now = end
        return self

    def down_until(self, end):
        """The worker is away: it gives back what it held, and its scripts go on."""
        self.now = at(end) if isinstance(end, str) else end
        for run_id, claim in self.claims.items():
            if claim.stage == "held":
                self.claims[run_id] = claim.model_copy(update={"stage": "offered"})

    def roll_over(self):
        self.state = State.model_validate_json(self.state.model_dump_json())
        self.wake_at = None

    def settle(self):
        """Let the runner and the schedule take turns until neither has anything to do."""
        self._run()
        for _ in range(100_000):
            if not self.turn() and not self._run():
                return
        raise AssertionError("the schedule never comes to rest")

    def turn(self):
        decision = decide("sch_simulated", self.state, self._facts())
        for event in decision.events:
            self._store(event)
        for answer in decision.answers:
            assert answer.command_id == self.queue.pop(0).id
            self.answers[answer.command_id] = answer
        for closing in decision.closings:
            claim = self.claims[closing.run_id]
            if claim.waiting and (claim.ahead or not closing.only_if_ahead):
                self.move(closing.run_id, stage="closed", report=closing.report)
        submitted = decision.submissions if self.has_worker else []
        for run in submitted:
            if self.script(run) is None:
                failure = never_started("FAILED", "script_missing", self.now)
                self.move(run.id, stage="closed", report=failure)
            else:
                self.move(run.id, stage="held")
        self.wake_at = decision.wake_at
        return decision.look_again or any(self.claims[run.id].report for run in submitted)

    def journal(self):
        """The entries that a user sees."""
        hidden = {run_id for run_id, claim in self.claims.items() if claim.ahead}
        return [row for row in self.rows.values() if not hidden.intersection(row.attempts)]

    def told(self):
        return [(row.state, row.window) for row in self.journal()]

    def count(self):
        return Counter(row.state for row in self.journal())

    def move(self, run_id, **changes):
        self.claims[run_id] = self.claims[run_id].model_copy(update=changes)

    def _run(self):
        ended = False
        for run in self.state.active.values() if self.state else ():
            if self.claims[run.id].stage == "held" and run.not_before <= self.now:
                self._launch(run)
            if run.id in self.endings and self.endings[run.id].outcome.ended_at <= self.now:
                self.move(run.id, stage="closed", report=self.endings.pop(run.id))
                ended = True
        return ended

    def _launch(self, run):
        if self.claims[run.id].ahead and self.now >= run.not_before + GRACE:
            return
        self.move(run.id, ahead=False)
        if self.has_slot:
            seconds, state = self.script(run) or (0, "FAILED")
            ended_at = self.now + seconds * SECOND
            outcome = Outcome(state=state, started_at=self.now, ended_at=ended_at)
            self.endings[run.id] = Report(outcome=outcome, harvest=self.harvest(run))
            self.launches.append((self.now, run))
            self.move(run.id, stage="launched")

    def _alarms(self):
        yield from [self.wake_at] if self.wake_at else []
        yield from (report.outcome.ended_at for report in self.endings.values())
        for run in self.state.active.values():
            claim = self.claims[run.id]
            if claim.stage == "held" and run.not_before > self.now:
                yield run.not_before
            elif claim.waiting:
                yield run.not_before + GRACE + MOMENT if claim.ahead else start_deadline(run)

    def _facts(self):
        state, commands = self.state, self.queue[:COMMANDS_PER_TURN]
        if state is None:
            return Facts(now=self.now, commands=commands)
        return Facts(
            now=self.now,
            seq=state.seq,
            crowd=self.crowd,
            usual_lead=usual_lead(self.crowd),
            commands=commands,
            claims=self.claims,
            ticks=ticks_to_weigh(state, self.now, commanded=bool(commands)),
            reruns={
                command.id: row.target()
                for command in commands
                if isinstance(command.order, c.Rerun)
                and (row := self.rows.get(command.order.window_start))
                and row.kind != "paused"
            },
            **self._mendable(state),
        )

    def _mendable(self, state):
        policy, backfill, found = state.terms.policy, state.running_backfill, {}
        if not (backfill or recovers_itself(state)):
            return found
        holes = sorted(self.holes.values(), key=lambda row: row.window.start)
        if recovers_itself(state) and policy.retries:
            due = sorted((row for row in holes if row.retry_at), key=lambda row: row.retry_at)
            found["retries"] = [row.target() for row in due[:RETRIES_AT_ONCE]]
        if recovers_itself(state) and policy.auto_recover:
            found["holes"] = [row.target() for row in holes if not row.attempts][:1]
        if backfill:
            history = cut_into_windows(state, backfill.cursor, backfill.history_end)
            before = islice(history, backfill.concurrency)
            found["backfill"] = [Target(window=each, in_journal=False) for each in before] or [
                row.target()
                for row in holes
                if row.state != "PENDING"
                and row.window.end > backfill.cursor
                and row.window.start < backfill.range.end
            ][: backfill.concurrency]
        return found

    def _store(self, event):
        before = self.state
        self.audit.take(event)
        self.state = self.audit.state
        self.events.append(event)
        if before and (notice := notice_of(before, self.state)):
            self.notices.append(notice)
        for start, end, *details in entries_of(event):
            self._put(Row(Window(start=start, end=end), *details))
        match event:
            case e.AttemptOpened(run=run):
                self.claims[run.id] = Claim(stage="offered", ahead=run.ahead)
                if window := run.entry_window:
                    row = self.rows[window.start]
                    row.state, row.retry, row.retry_at = "PENDING", run.retry, None
                    row.attempts.append(run.id)
            case e.AttemptWithdrawn():
                del self.claims[event.run_id], self.rows[event.window.start]
            case e.AttemptEnded(run=run, outcome=outcome):
                del self.claims[run.id]
                if window := run.entry_window:
                    row = self.rows[window.start]
                    row.state, row.reason = outcome.state, outcome.reason
                    row.retry_at = event.retry_at
                    if event.leaves_hole is not None:
                        row.needs_recovery = event.leaves_hole
                    self._put(row)
                for row in list(self.holes.values()) if event.mends else ():
                    if event.mends.start <= row.window.start < row.window.end <= event.mends.end:
                        row.needs_recovery, row.retry_at = False, None
                        self._put(row)

    def _put(self, row):
        self.rows[row.window.start] = self.holes[row.window.start] = row
        if not row.needs_recovery:
            del self.holes[row.window.start]
