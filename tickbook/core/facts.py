"""What a decision needs to know of the world, and what it asks of it."""

from datetime import datetime, timedelta
from itertools import chain, islice

from tickbook.core.commands import Answer, Command
from tickbook.core.entries import Entry
from tickbook.core.events import Event
from tickbook.core.runs import Attempt, Claim, Report
from tickbook.core.state import State
from tickbook.core.timing.ticks import ticks_after
from tickbook.core.values import SECOND, Value, Window

MISSED_PER_EVENT = 1000
COMMANDS_PER_TURN = 50


class Target(Value):
    """A window that could be given another attempt."""

    window: Window
    attempts: int = 0
    in_journal: bool = True
    retry: int = 0
    retry_at: datetime | None = None

    @classmethod
    def of(cls, entry: Entry) -> "Target":
        attempts = len(entry.attempts)
        return cls(
            window=entry.window, attempts=attempts, retry=entry.retry, retry_at=entry.retry_at
        )


class Facts(Value):
    now: datetime
    seq: int = 0
    """How many events are stored. If the decider knows fewer, it must catch up first."""
    schedule_count: int = 0
    """About how many schedules the whole service has."""
    commands: list[Command] = []
    """The unanswered ones, in the order the API took them."""
    claims: dict[str, Claim] = {}
    ticks: list[datetime] = []
    reruns: dict[str, Target] = {}
    """By command id, the entry that each rerun names, if it is one that can be rerun."""
    retries: list[Target] = []
    holes: list[Target] = []
    backfill: list[Target] = []


class Closing(Value):
    """End a run that has not been launched. It loses if a runner gets there first."""

    run_id: str
    only_if_ahead: bool
    report: Report


class Decision(Value):
    events: list[Event] = []
    answers: list[Answer] = []
    closings: list[Closing] = []
    submissions: list[Attempt] = []
    look_again: bool = False
    """The facts are used up: read them again at once."""
    wake_at: datetime | None = None


def ticks_to_weigh(state: State, now: datetime, *, commanded: bool) -> list[datetime]:
    """The ticks after the cursor that have come, up to one event's worth, and two more."""
    timing, policy = state.terms.timing, state.terms.policy
    if timing is None or state.status != "ACTIVE":
        return []
    one_at_a_time = (policy.catch_up == "all" or state.catching_up) and not commanded
    most = 1 if one_at_a_time else MISSED_PER_EVENT
    horizon = now + SECOND - (timedelta() if commanded else policy.delay)
    ticks = ticks_after(timing, state.anchor, state.cursor)
    come: list[datetime] = []
    for tick in ticks:
        if tick > horizon or len(come) == most:
            return list(chain(come, [tick], islice(ticks, 1)))
        come.append(tick)
    return come


def next_tick(state: State, after: datetime) -> datetime | None:
    if state.terms.timing is None or state.status != "ACTIVE":
        return None
    return next(ticks_after(state.terms.timing, state.anchor, after), None)


def next_due(state: State) -> datetime | None:
    """When the journal should next grow."""
    tick = next_tick(state, state.cursor)
    return tick and tick + state.terms.policy.delay
