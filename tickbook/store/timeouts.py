"""A time limit that holds even when the database is frozen."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_abandoned: set[asyncio.Task[Any]] = set()


async def within(seconds: float, work: Coroutine[Any, Any, T]) -> T:
    """Unlike `asyncio.timeout`, it does not wait for the server to confirm the cancellation."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.wait_for(asyncio.shield(task), seconds)
    finally:
        if task.cancel():
            _abandoned.add(task)  # The event loop's own reference is weak.
            task.add_done_callback(_abandoned.discard)
