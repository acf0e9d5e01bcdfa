"""The keeper: a small daemon that is the parent of a worker's scripts, so that they outlive it.

It starts them in their sandbox, enforces timeouts and memory limits, and holds logs and results
in memory until a worker has collected them. The worker's side is `client` and `lifecycle`, and the
rest is the daemon.
"""

from typing import TYPE_CHECKING

from tickbook.executors.local.keeper.protocol import Ending, Launch

if TYPE_CHECKING:
    from tickbook.executors.local.keeper.client import Keeper, Process
    from tickbook.executors.local.keeper.lifecycle import end_keeper
else:

    def __getattr__(name):
        # Loaded on first use: asyncio alone would add half to the daemon's memory.
        if name in ("Keeper", "Process"):
            from tickbook.executors.local.keeper import client

            return getattr(client, name)
        if name == "end_keeper":
            from tickbook.executors.local.keeper.lifecycle import end_keeper

            return end_keeper
        raise AttributeError(name)


__all__ = ["Ending", "Keeper", "Launch", "Process", "end_keeper"]
