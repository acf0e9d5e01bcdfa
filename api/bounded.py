"""Runs a check whose cost a user decides, such as a JSON Schema's, without holding up the API.

One `pattern` can take years. A thread would not help, since `re` keeps the interpreter's lock.
"""

import asyncio
import pickle
import signal
import sys
from collections.abc import Callable

from tickbook.core.errors import Invalid, TickbookError

LONGEST_SECONDS = 8
"""This is shorter than the time that the database lets the enclosing transaction stay idle."""

_INLINE_CPU_SECONDS = 0.03


class _TooSlow(BaseException):
    pass


async def check_in_time(check: Callable[[], None], field: str) -> None:
    """Try the check here. If it does not end at once, repeat it in a process that can be killed."""
    if _ends_at_once(check):
        return
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe
    )
    refusal, _ = await child.communicate(pickle.dumps(check))
    if child.returncode:
        raise Invalid(
            f"the schema could not be checked within the limit of {LONGEST_SECONDS} seconds; "
            "simplify its patterns and references",
            code="schema_too_slow",
            field=field,
        )
    if refusal:
        raise pickle.loads(refusal)


def _ends_at_once(check: Callable[[], None]) -> bool:
    armed = True

    def interrupt(*_: object) -> None:
        if armed:  # Python may run a signal's handler some time after the signal arrived.
            raise _TooSlow

    signal.signal(signal.SIGVTALRM, interrupt)
    try:
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, _INLINE_CPU_SECONDS)
            check()
        finally:
            armed = False
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except _TooSlow:
        return False
    return True


if __name__ == "__main__":
    # The process kills itself on time, so it ends even if the API was killed.
    signal.alarm(LONGEST_SECONDS)
    try:
        pickle.load(sys.stdin.buffer)()
    except TickbookError as error:
        pickle.dump(error, sys.stdout.buffer)
