"""Hands each run to the executor that its runtime names."""

from collections.abc import Collection

from tickbook.executors.remote.workload import HANDLE_PREFIX
from tickbook.runner.executor import Executor, Workload, WriteInput
from tickbook.runner.spec import OnWait, RunSpec


class Routing:
    def __init__(self, local: Executor, remote: Executor) -> None:
        self.sandboxed = local.sandboxed
        self._local = local
        self._remote = remote

    async def prepare(self, spec: RunSpec, write_input: WriteInput, on_wait: OnWait) -> Workload:
        executor = self._remote if spec.runtime.is_remote else self._local
        return await executor.prepare(spec, write_input, on_wait)

    async def attach(self, handle: str) -> Workload:
        executor = self._remote if handle.startswith(HANDLE_PREFIX) else self._local
        return await executor.attach(handle)

    def discard_all_but(self, handles: Collection[str]) -> None:
        self._local.discard_all_but(handles)
        self._remote.discard_all_but(handles)

    async def tidy(self) -> None:
        await self._local.tidy()
        await self._remote.tidy()

    async def close(self) -> None:
        await self._remote.close()
        await self._local.close()
