"""A run on this machine: its folder, and one process in the keeper for each step."""

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime

from tickbook.core.runs import ExecutorName
from tickbook.executors.local.environments import Environment
from tickbook.executors.local.folders import RunFolder
from tickbook.executors.local.keeper import Keeper, Process
from tickbook.executors.local.staging import StagedRun, StagedStep
from tickbook.executors.local.sweeper import Sweeper
from tickbook.home import write_private
from tickbook.runner.executor import Result, Step
from tickbook.runner.inputs import RunNotes

DISK_FULL = "disk_full: its files filled the worker's disk, and were removed"
FOLDER_LOST = "worker_disk: the run's folder was removed while it ran"


class LocalWorkload:
    executor: ExecutorName = "local"
    job: str | None = None

    def __init__(
        self,
        keeper: Keeper,
        sweeper: Sweeper,
        folder: RunFolder,
        staged: StagedRun,
        give_back_view: Callable[[], None] | None = None,
    ) -> None:
        self.handle = folder.path.name
        self.notes: RunNotes = staged
        self.secrets = staged.main.launch.secrets
        self.deliver_input = folder.deliver.input
        self._keeper = keeper
        self._sweeper = sweeper
        self._folder = folder
        self._steps: dict[Step, StagedStep] = {"main": staged.main}
        if staged.deliver:
            self._steps["deliver"] = staged.deliver
        self._processes = processes_of(keeper, self.handle)
        self._stopped_for: str | None = None
        self._filled_disk = False
        self._log_tail = b""
        self._give_back_view = give_back_view
        self._may_be_alive: set[Step] = set()

    def sha256(self, step: Step) -> str:
        return self._steps[step].sha256

    def is_ready(self) -> bool:
        folders = (step.environment for step in self._steps.values())
        return (
            not self._processes["main"].has_ended
            and self._folder.staged.exists()
            and all(Environment(folder).is_ready() for folder in folders if folder)
        )

    def start(self, step: Step, timeout_seconds: float | None = None) -> None:
        self._may_be_alive.add(step)
        if step not in self._processes:
            launch = self._steps[step].launch
            if timeout_seconds:
                launch = dataclasses.replace(launch, timeout_seconds=timeout_seconds)
            self._processes[step] = self._keeper.stage(_process_name(self.handle, step), launch)
        if self._stopped_for:
            self._processes[step].stop(self._stopped_for)
        else:
            self._processes[step].release()

    def stop(self, why: str) -> None:
        if self._stopped_for is None:
            self._stopped_for = why
            for process in self._processes.values():
                process.stop(why)

    async def stop_for_full_disk(self) -> None:
        self._filled_disk = True
        self.stop(DISK_FULL)
        for process in list(self._processes.values()):
            await process.ending()

    async def logs(self, step: Step) -> AsyncIterator[tuple[int, bytes]]:
        async for offset, chunk in self._processes[step].output():
            self._log_tail = (self._log_tail + chunk[-1000:])[-1000:]
            yield offset, chunk

    async def result(self, step: Step) -> Result:
        ending, staged = await self._processes[step].ending(), self._steps[step]
        detail = ending.detail
        if ending.stopped_for != "keeper_lost":
            self._may_be_alive.discard(step)
        if ending.exit_code and staged.environment:
            await asyncio.to_thread(Environment(staged.environment).discard_if_damaged)
            if staged.unused_environment and b"ModuleNotFoundError" in self._log_tail:
                detail = detail or (
                    f"exit code {ending.exit_code}: a module was not found. The environment in the "
                    f"script's #! line ({staged.unused_environment}) is not used; list its "
                    "packages in `dependencies`"
                )
        return Result(
            exit_code=ending.exit_code,
            started_at=_moment(ending.started_at) if ending.started_at else None,
            ended_at=_moment(ending.ended_at),
            stopped_for=ending.stopped_for,
            detail=detail,
            output=(self._folder.main if step == "main" else self._folder.deliver).output,
        )

    def loss(self) -> str | None:
        if self._filled_disk:
            return DISK_FULL
        return None if self._folder.staged.exists() else FOLDER_LOST

    async def save_checkpoint(self, text: str) -> None:
        write_private(self._folder.checkpoint, text)

    def load_checkpoint(self) -> str | None:
        file = self._folder.checkpoint
        return file.read_text(encoding="utf-8") if file.exists() else None

    def discard(self) -> None:
        for process in self._processes.values():
            process.forget()
        if self._give_back_view and not self._may_be_alive:
            self._give_back_view()
        self._give_back_view = None
        self._sweeper.discard(self._folder.path)


def processes_of(keeper: Keeper, handle: str) -> dict[Step, Process]:
    steps: tuple[Step, ...] = ("main", "deliver")
    found = ((step, keeper.processes.get(_process_name(handle, step))) for step in steps)
    return {step: process for step, process in found if process}


def _process_name(handle: str, step: Step) -> str:
    return handle if step == "main" else f"{handle}/{step}"


def _moment(unix_time: float) -> datetime:
    return datetime.fromtimestamp(unix_time, UTC)
