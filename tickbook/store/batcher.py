"""Turns many concurrent calls into one, so that a burst costs few commits and messages."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Generic, TypeVar

from tickbook.store.database import persistently

Item = TypeVar("Item")
Result = TypeVar("Result")

_GATHERING_SECONDS = 0.03
"""How long a batch waits for more calls while the worker is overloaded. Work then queues anyway,
and larger batches get through the queue sooner."""


class Batcher(Generic[Item, Result]):
    """A single call is sent at once. Calls made while a batch is running form the next batch."""

    def __init__(
        self,
        action: Callable[[list[Item]], Awaitable[Result]],
        most: int,
        is_overloaded: Callable[[], bool] = lambda: False,
    ) -> None:
        self._action = action
        self._most = most
        self._is_overloaded = is_overloaded
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []
        self._draining: asyncio.Task[None] | None = None

    @property
    def is_idle(self) -> bool:
        return self._draining is None

    async def __call__(self, item: Item) -> Result:
        """Returns the result of the whole batch that the item was part of."""
        result: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, result))
        self._draining = self._draining or asyncio.create_task(self._drain())
        return await result

    async def _drain(self) -> None:
        while self._waiting:
            if len(self._waiting) < self._most and self._is_overloaded():
                await asyncio.sleep(_GATHERING_SECONDS)
            batch = [call for call in self._waiting[: self._most] if not call[1].cancelled()]
            del self._waiting[: self._most]
            if not batch:
                continue
            try:
                result = await persistently(partial(self._action, [item for item, _ in batch]))
            except Exception as error:
                for future in _still_awaited(batch):
                    future.set_exception(error)
            else:
                for future in _still_awaited(batch):
                    future.set_result(result)
        self._draining = None


def _still_awaited(
    batch: list[tuple[Item, asyncio.Future[Result]]],
) -> list[asyncio.Future[Result]]:
    return [future for _, future in batch if not future.cancelled()]
