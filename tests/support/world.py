"""One schedule's rules in a simulated world, with a clock that jumps from event to event.

It stands in for the database and the runner, so that years take seconds. The rules, the facts and
the entries are the production code.
"""

from bisect import bisect_right
from collections import Counter
from datetime import UTC, datetime, timedelta
from heapq import nsmallest
from itertools import islice
from operator import attrgetter

from tickbook.core import commands as c
from tickbook.core import events as e
from tickbook.core.audit import Audit
from tickbook.core.coverage import covered_in
from tickbook.core.entries import changes_of
from tickbook.core.evolve import evolve
from tickbook.core.facts import COMMANDS_PER_TURN, Facts, next_due
from tickbook.core.gathering import gather
from tickbook.core.journal import Journal
from tickbook.core.reader import Head
from tickbook.core.rules import decide
from tickbook.core.rules.outcomes import start_deadline
from tickbook.core.rules.turn import GRACE
from tickbook.core.runs import A_FREE_SLOT, Claim, Outcome, Report, never_started
from tickbook.core.spans import intersection
from tickbook.core.state import State
from tickbook.core.terms import Job, Policy, Terms
from tickbook.core.timing.ticks import parse_timing
from tickbook.core.values import ALL_TIME, SECOND, Window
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


def terms(timing, timezone=None, name="job", job=JOB, after=(), **policy):
    kind = "cron" if " " in timing or "@" in timing else "interval"
    parsed = parse_timing(**{kind: timing}, timezone=timezone, min_interval_seconds=1)
    return Terms(name=name, timing=parsed, job=job, after=list(after), policy=Policy(**policy))


def at_once(coroutine):
    """The result of a coroutine that never waits."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("it waited")


class MemoryReader:
    def __init__(self, worlds):
        self.worlds = worlds

    async def head(self, schedule_id):
        world = self.worlds[schedule_id]
        return world.state and Head(world.state, world.digest)

    async def edges(self, schedule_id):
        return list(self.worlds[schedule_id].edges.values())

    async def queued_changes(self, schedule_id):
        queued = ((id, each.order) for id, world in self.worlds.items() for each in world.queue)
        return [(id, order) for id, order in queued if isinstance(order, c.InputChanged)]

    async def entries(self, schedule_id, within, where, limit, order="end"):
        journal = self.worlds[schedule_id].entries
        found = (entry for window in within for entry in journal.entries(window, where))
        if order == "end":
            return list(islice(found, limit))
        return nsmallest(limit, found, key=attrgetter(order))

    async def touching(self, schedule_id, window, where):
        if found := list(self.worlds[schedule_id].entries.stretches(window, where)):
            (first, step), (last, last_step) = found[0], found[-1]
            return Window(
                start=first.start + max(0, (window.start - first.start) // step) * step,
                end=last.end - max(0, (last.end - window.end) // last_step) * last_step,
            )
        return None

    async def spans(self, schedule_id, statuses, within, limit):
        spans = self.worlds[schedule_id].entries.spans(statuses, within)
        return intersection(spans, [within])[:limit]

    async def counts(self, schedule_id, within, limit):
        journal = self.worlds[schedule_id].entries
        ends = [entry.end for entry in journal.entries()] if within else []
        counts = (bisect_right(ends, each.end) - bisect_right(ends, each.start) for each in within)
        return [min(count, limit) for count in counts]


class World:
    """`script(run)` gives (seconds, end state), or None for a start that fails."""

    def __init__(
        self,
        now,
        terms,
        script=lambda run: (1, "SUCCEEDED"),
        schedule_id="sch_simulated",
        reader=None,
        **creation,
    ):
        self.now = now
        self.script = script
        self.position_report = lambda run: None
        self.has_worker = self.has_slot = True
        self.overloaded_since = None
        self.id = schedule_id
        self.reader = reader or MemoryReader({})
        self.reader.worlds[self.id] = self
        self.edges = {}
        self.state = None
        self.events, self.notices, self.launches = [], [], []
        self.entries = Journal()
        self.claims, self.endings, self.answers = {}, {}, {}
        self.queue, self.met = [], set()
        self.model = None
        self.wake_at = None
        self.send(c.Create(terms=terms, **creation))

    def send(self, order):
        command = self.accept(order)
        self.settle()
        return self.answers[command.id]

    def accept(self, order):
        """The API takes a command, whether or not a worker is there to hear of it."""
        number = len(self.answers) + len(self.queue)
        self.queue.append(
            c.Command(id=f"{self.id}.{number}", actor="owner", at=self.now, order=order)
        )
        return self.queue[-1]

    def edit(self, **changes):
        return self.send(c.Edit(terms=self.state.terms.model_copy(update=changes)))

    def backfill(self, start, end, **options):
        return self.send(c.StartBackfill(range=span(start, end), **options))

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
        return self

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
        decision = decide(self.id, self.state, self._facts())
        for event in decision.events:
            self._store(event)
        self.signed(decision.events)
        for answer in decision.answers:
            command = self.queue.pop(0)
            assert answer.command_id == command.id
            if self.model and not answer.refusal:
                self.model.obeyed(command.order)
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

    def signed(self, events):
        """Where a pipeline tells the dependants."""

    def launched(self, run):
        """Where a pipeline lets the script read its inputs."""

    def journal(self, window=ALL_TIME):
        """The entries that a user sees."""
        hidden = {run_id for run_id, claim in self.claims.items() if claim.ahead}
        entries = self.entries.entries(window)
        return [entry.as_shown(running=False) for entry in entries if entry.run_id not in hidden]

    @property
    def holes(self):
        return list(self.entries.entries(where={"status": "hole"}))

    def covered(self, span=ALL_TIME, **options):
        """What the service calls covered."""
        return at_once(covered_in(self.reader, self.id, self.state, span, self.now, **options))

    def audit(self):
        """What `verify` makes of the events."""
        audit = Audit()
        for event in self.events:
            audit.take(event)
        return audit

    def told(self):
        return [(row.state, row.window) for row in self.journal()]

    def count(self):
        return Counter(row.state for row in self.journal())

    def move(self, run_id, **changes):
        if self.model and "report" in changes:
            self.model.ended(self.state.active[run_id], changes["report"])
        self.claims[run_id] = self.claims[run_id].model_copy(update=changes)

    def _run(self):
        ended = False
        self.met |= {run_id for run_id, moment in self._meetings().items() if moment <= self.now}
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
            self.endings[run.id] = Report(outcome=outcome, position=self.position_report(run))
            self.launches.append((self.now, run))
            self.launched(run)
            self.move(run.id, stage="launched", launched_at=self.now)
        else:
            self.move(run.id, waiting_for=A_FREE_SLOT)

    def _meetings(self):
        """When a worker will say of each run, once, that it has lasted until the next tick."""
        due = self.state and next_due(self.state)
        return {
            run.id: max(due, (claim.launched_at or run.not_before) + SECOND)
            for run in (self.state.active.values() if due else ())
            if not ((claim := self.claims[run.id]).ahead or run.id in self.met)
        }

    def _alarms(self):
        yield from [self.wake_at] if self.wake_at else []
        yield from (report.outcome.ended_at for report in self.endings.values())
        yield from self._meetings().values()
        for run in self.state.active.values():
            claim = self.claims[run.id]
            if claim.stage == "held" and run.not_before > self.now:
                yield run.not_before
            elif claim.waiting:
                yield run.not_before + GRACE + MOMENT if claim.ahead else start_deadline(run)

    def _facts(self):
        facts = Facts(
            now=self.now,
            seq=len(self.events),
            overloaded_since=self.overloaded_since,
            commands=self.queue[:COMMANDS_PER_TURN],
            claims=self.claims,
        )
        return at_once(gather(self.reader, self.id, self.state, facts))

    def _store(self, event):
        before, self.state = self.state, evolve(self.state, event)
        self.events.append(event)
        if before and (notice := notice_of(before, self.state)):
            self.notices.append(notice)
        for change in changes_of(event, self.state.seq):
            self.entries.apply(change)
        match event:
            case e.Settled():
                for edge in event.terms.after:
                    known = self.edges.get(edge.schedule_id, edge)
                    self.edges[edge.schedule_id] = max(edge, known, key=attrgetter("lookback"))
            case e.AttemptOpened(run=run):
                self.claims[run.id] = Claim(stage="offered", ahead=run.ahead)
            case e.AttemptWithdrawn():
                del self.claims[event.run_id]
            case e.AttemptEnded(run=run):
                del self.claims[run.id]
