"""Runs scripts on the worker's own machine, as children of the keeper."""

import asyncio
from collections.abc import Callable, Collection
from functools import partial
from weakref import WeakValueDictionary

import structlog

from tickbook.executors.local import disk
from tickbook.executors.local.environments import Environments
from tickbook.executors.local.folders import RunFolder, runs_folder
from tickbook.executors.local.keeper import Keeper
from tickbook.executors.local.sandbox.policy import Sandbox
from tickbook.executors.local.staging import StagedRun, Stager
from tickbook.executors.local.sweeper import Sweeper
from tickbook.executors.local.views import Views
from tickbook.executors.local.workload import FOLDER_LOST, LocalWorkload, processes_of
from tickbook.files import remove_tree
from tickbook.home import Home
from tickbook.runner.executor import Workload, WorkloadGone, WriteInput
from tickbook.runner.spec import OnWait, RunSpec
from tickbook.settings import Settings

_NO_TRACE = "worker_lost: the worker restarted and found no trace of the process"
_CHECK_SECONDS = 0.5

log = structlog.get_logger()


class LocalExecutor:
    """A workload's handle is its run's id, which also names its folder and its processes."""

    def __init__(self, home: Home, keeper: Keeper, sandbox: Sandbox | None, sweeper: Sweeper):
        self.sandboxed = sandbox is not None
        self._runs = runs_folder(home).resolve()  # The sandbox needs real paths.
        self._keeper = keeper
        self._sweeper = sweeper
        self._environments = Environments(home.runner / "environments", sandbox)
        self._stager = Stager(sandbox, self._environments)
        self._views = Views(home.runner / "views", sweeper)
        self._workloads: WeakValueDictionary[str, LocalWorkload] = WeakValueDictionary()
        self._upkeep = asyncio.create_task(self._keep_disk_clear())

    @classmethod
    async def open(cls, home: Home, settings: Settings) -> "LocalExecutor":
        keeper = await Keeper.attach(home.runner)
        sandbox = await asyncio.to_thread(Sandbox.for_worker, home, settings)
        return cls(home, keeper, sandbox, Sweeper())

    async def prepare(self, spec: RunSpec, write_input: WriteInput, on_wait: OnWait) -> Workload:
        folder = RunFolder(self._runs / spec.run.id)
        give_back = None
        try:
            staged = await self._stager.stage(folder, spec, write_input, on_wait)
            if spec.project:
                box = folder.deliver if spec.deliver else folder.main
                view = await self._views.take(spec.project, spec.run.job.run_as, box.project)
                give_back = partial(self._views.give_back, view)
            self._keeper.stage(spec.run.id, staged.main.launch)
        except BaseException:
            self._sweeper.discard(folder.path)
            raise
        return self._track(folder, staged, give_back)

    async def attach(self, handle: str) -> Workload:
        folder, processes = RunFolder(self._runs / handle), processes_of(self._keeper, handle)
        try:
            staged = StagedRun.model_validate_json(folder.staged.read_bytes())
        except (OSError, ValueError):
            staged = None
        if staged and "main" in processes:
            return self._track(folder, staged)
        for process in processes.values():
            process.stop(FOLDER_LOST)
            await process.ending()
            process.forget()
        self._sweeper.discard(folder.path)
        raise WorkloadGone(FOLDER_LOST if "main" in processes else _NO_TRACE)

    def discard_all_but(self, handles: Collection[str]) -> None:
        for name, process in list(self._keeper.processes.items()):
            if name.partition("/")[0] not in handles:
                process.forget()
        for folder in list(self._runs.glob("*")):
            if folder.name not in handles:
                self._sweeper.discard(folder)

    async def tidy(self) -> None:
        self._views.tidy()
        await asyncio.to_thread(self._environments.tidy)

    async def close(self) -> None:
        self._upkeep.cancel()
        await self._keeper.detach()
        await self._views.close()
        await self._sweeper.finish()

    def _track(
        self, folder: RunFolder, staged: StagedRun, give_back: Callable[[], None] | None = None
    ) -> Workload:
        workload = LocalWorkload(self._keeper, self._sweeper, folder, staged, give_back)
        self._workloads[workload.handle] = workload
        return workload

    async def _keep_disk_clear(self) -> None:
        """This needs no database, since the database may be waiting for the space that it frees."""
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            if not disk.shortages(self._runs):
                continue
            self._views.tidy(kept_seconds=0)
            if folder := await asyncio.to_thread(disk.folder_to_blame, self._runs):
                log.warning("removing a run's folder, which fills the disk", folder=folder.name)
                if workload := self._workloads.get(folder.name):
                    await workload.stop_for_full_disk()
                await asyncio.to_thread(remove_tree, folder)
            await asyncio.sleep(2 * _CHECK_SECONDS)  # Measuring folders is slow work.
