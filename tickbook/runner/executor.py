"""What the runner needs from a place where scripts can run.

An executor that cannot reach that place waits and tries again. It reports that a step has ended,
or that a workload is gone, only when it knows that, because a false report can run a window twice.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from tickbook.core.runs import ExecutorName
from tickbook.runner.inputs import RunNotes
from tickbook.runner.spec import OnWait, RunSpec

Step = Literal["main", "deliver"]
WriteInput = Callable[[Path], Awaitable[RunNotes]]


class Result(NamedTuple):
    exit_code: int | None
    started_at: datetime | None
    """None if the step never ran."""
    ended_at: datetime
    stopped_for: str | None
    """The executor's own cause, such as `timeout`, or the reason that was given to `stop`.

    With `start_failed`, the detail is the whole reason.
    """
    detail: str
    output: Path


class WorkloadGone(Exception):
    """Its text becomes the reason why the run is `INTERRUPTED`."""


class Disowned(Exception):
    """A remote run was withdrawn before its script started, or another worker has taken it over."""


class Workload(Protocol):
    """One run in an executor's care. Once it has started, it outlives the worker."""

    handle: str
    """Stored on the claim at the launch, so that a later worker can attach."""
    executor: ExecutorName
    job: str | None
    """Its name in its cluster."""
    notes: RunNotes
    secrets: list[str]
    deliver_input: Path

    def sha256(self, step: Step) -> str: ...

    def is_ready(self) -> bool:
        """False if some of what was prepared has been lost since."""

    def start(self, step: Step, timeout_seconds: float | None = None) -> None:
        """Only the first call for a step counts, from whichever worker."""

    def stop(self, why: str) -> None:
        """End the running step, and let no other run. Only the first call counts."""

    def logs(self, step: Step) -> AsyncIterator[tuple[int, bytes]]:
        """Yield (offset, chunk) to the end. A chunk counts as stored once the next is asked for."""

    async def result(self, step: Step) -> Result: ...

    def loss(self) -> str | None:
        """The reason to fail the run, if its files were lost while it ran."""

    async def save_checkpoint(self, text: str) -> None: ...

    def load_checkpoint(self) -> str | None: ...

    def discard(self) -> None:
        """Kill whatever is alive and remove everything, unless another worker now follows it."""


class Executor(Protocol):
    sandboxed: bool

    async def prepare(self, spec: RunSpec, write_input: WriteInput, on_wait: OnWait) -> Workload:
        """Do all that can be done before the start. Raises StartFailure."""

    async def attach(self, handle: str) -> Workload:
        """Take over what an earlier worker started. Raises WorkloadGone."""

    def discard_all_but(self, handles: Collection[str]) -> None: ...

    async def tidy(self) -> None:
        """Remove cached files that have long been unused."""

    async def close(self) -> None:
        """Started workloads go on."""
