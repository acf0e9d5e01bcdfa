"""The reasons why a schedule's ticks may go unserved, and what an operator can do about each."""

from typing import Literal, NamedTuple

from tickbook.core.state import State

Why = Literal[
    "late", "no_worker", "not_launched", "backlog", "clock", "failed_start", "disabled", "held"
]


class Explanation(NamedTuple):
    problem: str
    remedy: str


EXPLANATIONS: dict[Why, Explanation] = {
    "late": Explanation(
        "a tick or a command has not been acted on for over a minute",
        "check that Temporal and a worker are running, and that the database's disk has room",
    ),
    "no_worker": Explanation(
        "a tick's run has waited for over a minute, and its region has no worker",
        "start a worker in that region, or move the schedule to another",
    ),
    "not_launched": Explanation(
        "a tick's run has waited for over a minute to be launched",
        "open the run to see what it waits for",
    ),
    "backlog": Explanation(
        "it is catching up on every tick, and is over a minute behind",
        "if it does not gain, make the script faster or the interval longer, or change catch_up",
    ),
    "clock": Explanation(
        "the database's clock has gone back, so the journal is ahead of it",
        "correct the clock if it is wrong; otherwise ticks go on once it reaches the journal's end",
    ),
    "failed_start": Explanation(
        "the latest tick's run could not be started",
        "open the run to see why; this clears when a tick starts, or on a pause and a resume",
    ),
    "disabled": Explanation(
        "it disabled itself after repeated failed starts",
        "mend what its latest run names, then resume it",
    ),
    "held": Explanation(
        "it is held, because nobody knows what has already run",
        "check what its script has done, then resume or pause it",
    ),
}


def obstacle(state: State) -> Why | None:
    """What the state alone shows to be in the way of ticks. A pause that was asked for is not."""
    if state.status == "AUTO_DISABLED":
        return "disabled"
    if state.status == "PAUSED":
        return None if state.stopped_by in (None, "paused_after_failures") else "held"
    if state.status == "ACTIVE" and state.failed_starts:
        return "failed_start"
    if state.status == "ACTIVE" and state.waited_out:
        return "not_launched"
    return "backlog" if state.status == "ACTIVE" and state.catching_up else None
