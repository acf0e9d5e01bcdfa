"""The decisions of a schedule: `decide` turns a state and the facts into events and effects."""

from tickbook.core.facts import COMMANDS_PER_TURN, Decision, Facts
from tickbook.core.rules import commands, deadlines, lifecycle, outcomes, recovery, ticks
from tickbook.core.rules.turn import Turn
from tickbook.core.state import State


def decide(schedule_id: str, state: State | None, facts: Facts) -> Decision:
    """Take what has ended, then what was asked for, then what is due.

    Commands come before ticks, so that after an outage nothing runs on superseded settings.
    """
    if state is None:
        return lifecycle.create(facts)
    turn = Turn(schedule_id, state, facts)
    deadlines.mark_late(turn)
    outcomes.end_runs(turn)
    for command in facts.commands:
        if not turn.look_again:
            commands.apply(turn, command)
    if len(facts.commands) == COMMANDS_PER_TURN:
        turn.look_again = True
    for rule in (outcomes.recall_unwanted, ticks.take_due, recovery.recover, ticks.prepare_next):
        if not turn.look_again:
            rule(turn)
    deadlines.wake_at_next(turn)
    return turn.decision()
