"""The decisions of a schedule: `decide` turns a state and the facts into events and effects."""

from tickbook.core.facts import COMMANDS_PER_TURN, Decision, Facts
from tickbook.core.rules import ending, mending, obeying, ticking
from tickbook.core.rules.turn import Turn
from tickbook.core.state import State


def decide(schedule_id: str, state: State | None, facts: Facts) -> Decision:
    """Take what has ended, then what was asked for, then what is due.

    Commands come before ticks, so that after an outage nothing runs on superseded settings.
    """
    if state is None:
        return obeying.create(facts)
    turn = Turn(schedule_id, state, facts)
    ending.end_runs(turn)
    for command in facts.commands:
        if not turn.look_again:
            obeying.obey(turn, command)
    if len(facts.commands) == COMMANDS_PER_TURN:
        turn.look_again = True
    for rule in (ending.recall_unwanted, ticking.take_ticks, mending.mend):
        if not turn.look_again:
            rule(turn)
    return turn.decision()
