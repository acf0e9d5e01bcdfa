"""How the jobs of one cluster stand, from one watch that serves all of a worker's runs there."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog

from tickbook.executors.remote.cluster import Cluster, JobStatus, Refused, Unavailable

_LEAST_SECONDS_A_LISTING = 1
_IDLE_SECONDS = 60

log = structlog.get_logger()


class Board:
    """It may be behind, so whoever finds a job ended or missing here asks the cluster itself."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.jobs: dict[str, JobStatus] = {}
        self._listeners: dict[str, Callable[[], None]] = {}
        self._watching: asyncio.Task[None] | None = None
        self._last_used = 0.0

    @contextmanager
    def listening(self, name: str, on_change: Callable[[], None]) -> Iterator[None]:
        self._listeners[name] = on_change
        if self._watching is None or self._watching.done():
            self._watching = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            del self._listeners[name]
            self._last_used = time.monotonic()

    async def close(self) -> None:
        if self._watching:
            self._watching.cancel()
            await asyncio.gather(self._watching, return_exceptions=True)
        await self.cluster.close()

    async def _watch(self) -> None:
        failures = 0
        while self._listeners or time.monotonic() < self._last_used + _IDLE_SECONDS:
            began = time.monotonic()
            try:
                await self.cluster.watch(self._replace, self._update)
                failures = 0
            except (Unavailable, Refused) as error:
                if (failures := failures + 1) % 60 == 5:
                    log.warning("cannot watch a cluster's jobs", error=str(error))
            except Exception:
                log.exception("watching a cluster's jobs failed")
            await asyncio.sleep(began + _LEAST_SECONDS_A_LISTING - time.monotonic())
        self.jobs.clear()

    def _replace(self, jobs: dict[str, JobStatus]) -> None:
        before, self.jobs = self.jobs, jobs
        for name, on_change in self._listeners.items():
            if name not in jobs or jobs[name] != before.get(name):
                on_change()

    def _update(self, name: str, status: JobStatus | None) -> None:
        before = self.jobs.pop(name, None)
        if status:
            self.jobs[name] = status
        if status != before and name in self._listeners:
            self._listeners[name]()
