"""How a command ends: with a status and at most a message, never a traceback."""

import io
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from tickbook.cli.output import note
from tickbook.core.errors import TickbookError

FAILED = 1
MISUSED = 2
QUEUED = 3


class Misused(TickbookError):
    """The command line itself is at fault."""


class StillQueued(TickbookError):
    """The command is stored but not answered. Sending it again could carry it out twice."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} was accepted and is stored, but no worker has answered yet. It takes effect "
            "when one does, so there is no need to repeat it; `tickbook doctor` shows what is down"
        )


def exit_after(command: Callable[[], int | None]) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        status = command()
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes again as it exits, which would print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except TickbookError as error:
        note(*f"tickbook: {error}".split("\n"))
        status = {Misused: MISUSED, StillQueued: QUEUED}.get(type(error), FAILED)
    except OSError as error:
        note(f"tickbook: {error.filename}: {error.strerror}" if error.filename else str(error))
        status = FAILED
    sys.exit(status)
