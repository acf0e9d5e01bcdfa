"""Tells the runs that wait on this worker when their pools have a place for them."""

import asyncio
from contextlib import suppress
from functools import partial

import structlog

from tickbook.store import pools
from tickbook.store.batcher import Batcher
from tickbook.store.database import Pool, persistently

_ASK_EVERY_SECONDS = 0.1

log = structlog.get_logger()


class PoolLine:
    """One query serves all the waiting runs, and none is made while no run waits.

    A turn is only a hint. The launch decides, since another worker may have been quicker.
    """

    def __init__(self, database: Pool, runner_id: str) -> None:
        self._join = Batcher(partial(pools.join_line, database, runner_id), most=200)
        self._next_in_line = partial(pools.next_in_line, database, runner_id)
        self._turns: dict[str, asyncio.Event] = {}
        self._changed = asyncio.Event()
        self._asking: asyncio.Task[None] | None = None

    async def join(self, run_id: str) -> None:
        await self._join(run_id)
        self.look_again()

    async def turn(self, run_id: str) -> None:
        turn = self._turns[run_id] = asyncio.Event()
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask_while_runs_wait())
        try:
            await turn.wait()
        finally:
            del self._turns[run_id]

    def look_again(self) -> None:
        """A change that this worker made need not wait for the next regular query."""
        self._changed.set()

    async def _ask_while_runs_wait(self) -> None:
        while self._turns:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _ASK_EVERY_SECONDS)
            self._changed.clear()
            try:
                ready = await persistently(self._next_in_line)
            except Exception:
                log.exception("cannot read the pools' lines")
                await asyncio.sleep(10)
                continue
            for run_id in ready & self._turns.keys():
                self._turns[run_id].set()
