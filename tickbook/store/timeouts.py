"""A time limit that holds even when the database is frozen."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from tickbook.store.failures import NoAnswer

T = TypeVar("T")

_abandoned: set[asyncio.Task[Any]] = set()


async def within(seconds: float, work: Coroutine[Any, Any, T]) -> T:
    """Unlike `asyncio.timeout`, it does not wait for the server to confirm the cancellation."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.wait_for(asyncio.shield(task), seconds)
    except TimeoutError:
        raise NoAnswer from None
    finally:
        if task.cancel():
            _abandoned.add(task)  # The event loop's own reference is weak.
            task.add_done_callback(_abandoned.discard)
