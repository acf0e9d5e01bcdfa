"""What a decision needs to know of the world, and what it asks of it."""

from datetime import datetime, timedelta
from itertools import chain, islice

from tickbook.core.commands import Answer, Command
from tickbook.core.entries import Entry
from tickbook.core.events import Event
from tickbook.core.runs import Attempt, Claim, Report, UpstreamHead
from tickbook.core.spans import Cuts
from tickbook.core.state import State
from tickbook.core.timing.ticks import ticks_after
from tickbook.core.values import SECOND, Value, Window, sparse

MISSED_PER_EVENT = 1000
COMMANDS_PER_TURN = 50


class Target(Value):
    """A window that could be given another attempt."""

    window: Window
    attempts: int = 0
    retry: int = 0
    retry_at: datetime | None = None
    waiting: bool = False
    """It is a tick that has yet to run."""
    ready: bool = True

    @classmethod
    def of(cls, *entries: Entry) -> "Target":
        """Of one entry, or of a batch of adjacent ones."""
        first = entries[0]
        return cls(
            window=Window(start=first.start, end=entries[-1].end),
            attempts=max(len(entry.attempts) for entry in entries),
            retry=first.retry,
            retry_at=first.retry_at,
            waiting=first.state == "WAITING" and first.run_id is None,
        )


class Reclaim(Value):
    window: Window
    cuts: Cuts


class Preparation(Value):
    """What the next command needs to know of the calendar and the journal."""

    command_id: str
    window_start: datetime | None = None
    """The start of the window that is in progress under the command's terms."""
    history: Cuts | None = None
    """The next windows to put before the journal's start."""
    pause: Reclaim | None = None
    """The next paused time to turn into holes."""
    entries: Window | None = None
    """The bounds of the entries that a backfill's range touches."""
    runs: int = 0
    stale: list[Window] = []
    """The bounds of the entries that a change of input concerns."""


class Deadlines(Value):
    missed: list[Window]
    """The oldest ticks that have missed their deadline, and are not yet marked as late."""
    count: int
    waiting_for: str | None
    next_at: datetime | None


class Facts(Value):
    now: datetime
    seq: int = 0
    """How many events are stored. If the decider knows fewer, it must catch up first."""
    overloaded_since: datetime | None = None
    """Set while schedules queue for their turns. No tick since then has met an outage."""
    commands: list[Command] = sparse([])
    """The unanswered ones, in the order the API took them."""
    claims: dict[str, Claim] = sparse({})
    ticks: list[datetime] = sparse([])
    reruns: dict[str, Target] = sparse({})
    """By command id, the entry that each rerun names, if it is one that can be rerun."""
    preparation: Preparation | None = None
    waiting: list[Target] = sparse([])
    queued_reruns: list[Target] = sparse([])
    retries: list[Target] = sparse([])
    holes: list[Target] = sparse([])
    backfill: list[Target] = sparse([])
    backfill_waits: bool = False
    """An upstream has yet to cover, or is still backfilling, time that the backfill needs."""
    upstream: list[UpstreamHead] = sparse([])
    """The heads by which the targets were found to be ready."""
    deadlines: Deadlines | None = None


class Closing(Value):
    """End a run that has not been launched. It loses if a runner gets there first."""

    run_id: str
    only_if_ahead: bool
    report: Report


class Decision(Value):
    events: list[Event] = sparse([])
    answers: list[Answer] = sparse([])
    closings: list[Closing] = sparse([])
    submissions: list[Attempt] = sparse([])
    look_again: bool = False
    """The facts are used up: read them again at once."""
    wake_at: datetime | None = None


class Signing(Value):
    """The part of a decision that goes into its schedule's journal."""

    schedule_id: str
    first_seq: int
    events: list[Event]
    answers: list[Answer]
    submit: list[str] = sparse([])
    """Runs of one job that the events open. The worker that signs them takes them on if it can."""


def ticks_to_weigh(state: State, now: datetime, *, commanded: bool) -> list[datetime]:
    """The ticks after the cursor that have come, up to one event's worth, and two more."""
    timing, policy = state.terms.timing, state.terms.policy
    if timing is None or not state.has_ticks:
        return []
    serving = state.status == "ACTIVE" and not commanded
    one_at_a_time = serving and (policy.catch_up == "all" or state.catching_up)
    most = 1 if one_at_a_time else MISSED_PER_EVENT
    horizon = now + SECOND - (policy.delay if serving else timedelta())
    ticks = ticks_after(timing, state.anchor, max(state.cursor, state.timing_since))
    come: list[datetime] = []
    for tick in ticks:
        if tick > horizon or len(come) == most:
            return list(chain(come, [tick], islice(ticks, 1)))
        come.append(tick)
    return come


def next_tick(state: State, after: datetime) -> datetime | None:
    if state.terms.timing is None or state.status != "ACTIVE":
        return None
    return next(ticks_after(state.terms.timing, state.anchor, max(after, state.timing_since)), None)


def next_due(state: State) -> datetime | None:
    """When the journal should next grow."""
    tick = next_tick(state, state.cursor)
    return tick and tick + state.terms.policy.delay
