"""The daemon's parent: a small shell that kills whatever the daemon leaves when it ends.

So scripts die with their keeper even if it is killed, at no cost to a launch.
"""

import os

from tickbook.executors.local.sandbox import kernel

# The first `read` returns when the daemon's end of the pipe closes. The daemon's children are
# then this shell's, and killing them makes their own children its children in turn.
_GUARDIAN = """
trap '' HUP INT TERM
read -r line
while read -r children </proc/$$/task/$$/children; [ -n "$children" ]; do
    kill -KILL $children
    sleep 0.02
done 2>/dev/null
"""


def fork() -> None:
    """Returns in a new child process, while the calling process becomes the guardian."""
    kernel.adopt_orphans()
    lifeline, _held_by_the_daemon = os.pipe()
    if os.fork() == 0:
        os.close(lifeline)
        return
    os.dup2(lifeline, 0)
    os.execve("/bin/sh", ["sh", "-c", _GUARDIAN, "tickbook-guardian"], {"PATH": os.defpath})
