"""Named places where a test can have a process die, to see that nothing is lost or done twice.

With `TICKBOOK_FAULTS` naming a folder, a file there that is named after a point kills the first
process to reach it, and is removed.
"""

import os
import signal
from pathlib import Path
from typing import Literal

FaultPoint = Literal[
    "before-claim",
    "after-claim",  # And so just before the launch.
    "after-launch",
    "before-report",
    "after-report",
    "before-commit",
    "after-commit",
    "before-signal",
    "after-signal",
]

_FOLDER = os.environ.get("TICKBOOK_FAULTS")


def fault_point(name: FaultPoint) -> None:
    if _FOLDER:
        try:
            Path(_FOLDER, name).unlink()
        except FileNotFoundError:
            return
        os.kill(os.getpid(), signal.SIGKILL)
