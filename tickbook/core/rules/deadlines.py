"""A tick that is still not covered at its deadline is late."""

from tickbook.core import events as e
from tickbook.core.rules.turn import Turn


def mark_late(turn: Turn) -> None:
    """It comes first in a turn, so that it judges the entries as they stood at their deadlines."""
    found = turn.facts.deadlines
    if found and found.missed:
        turn.record(
            e.Late(
                at=turn.now, windows=found.missed, count=found.count, waiting_for=found.waiting_for
            )
        )
        turn.look_again = True


def wake_at_next(turn: Turn) -> None:
    """The turn that ends a run in time drops its timer, so an ordinary tick costs no extra turn."""
    deadline, found = turn.state.terms.policy.deadline, turn.facts.deadlines
    if deadline is None:
        return
    if found and found.next_at:
        turn.wake(found.next_at)
    for event in turn.events:
        if isinstance(event, e.AttemptOpened):
            if event.run.window and event.run.adds_entry:
                due = event.run.window.end + deadline
                turn.wake(max(turn.now, due))
                turn.look_again |= due <= turn.now and not event.run.ahead
        elif not (isinstance(event, e.AttemptEnded) and event.covers):
            turn.look_again = True  # It may have left an uncovered entry that the facts lack.
