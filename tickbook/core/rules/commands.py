"""Hands each command to its handler, and answers it."""

from tickbook.core import commands as c
from tickbook.core import events as e
from tickbook.core.rules import lifecycle, requests
from tickbook.core.rules.handling import Handling, NotYet, Refused
from tickbook.core.rules.turn import Turn
from tickbook.core.runs import Attempt

_WHEN_ARCHIVED = (c.Archive, c.Restore, c.CancelRun, c.InputChanged)


def apply(turn: Turn, command: c.Command) -> None:
    handling = Handling(turn, command)
    try:
        run = _handle(handling)
    except NotYet:
        turn.look_again = True
    except Refused as refused:
        handling.record(e.CommandRefused, command=command.order.kind, refusal=refused.refusal)
        turn.answers.append(c.Answer(command_id=command.id, refusal=refused.refusal))
    else:
        turn.answers.append(c.Answer(command_id=command.id, run_id=run.id if run else None))


def _handle(handling: Handling) -> Attempt | None:
    order = handling.command.order
    if handling.state.status == "ARCHIVED" and not isinstance(order, _WHEN_ARCHIVED):
        raise Refused("archived", "the schedule is archived")
    match order:
        case c.RunNow():
            return requests.run_now(handling, order)
        case c.Rerun():
            return requests.rerun(handling, order)
        case c.CancelRun():
            # Its claim was marked when it was queued, so that a script stops with Temporal down.
            return None
        case c.InputChanged():
            requests.input_changed(handling, order)
        case c.StartBackfill(root=str(root)):
            requests.follow_backfill(handling, order, root)
        case c.StartBackfill():
            requests.start_backfill(handling, order)
        case c.CancelBackfill():
            requests.cancel_backfill(handling, order.root)
        case c.Create():
            handling.add_history()
        case c.Edit():
            lifecycle.edit(handling, order)
        case c.Pause():
            lifecycle.pause(handling)
        case c.Resume():
            lifecycle.resume(handling, order)
        case c.Archive():
            lifecycle.archive(handling)
        case c.SetPosition():
            lifecycle.set_position(handling, order.position)
        case c.Restore():
            lifecycle.restore(handling, order)
    handling.turn.look_again = True  # The ticks and targets in hand predate this change.
    return None
