"""One run on a cluster. Its agent reports through the database, and this follows that row.

The cluster is asked only to create the job, and to explain an agent that has not reported.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from tickbook.core import limits
from tickbook.core.runs import ExecutorName
from tickbook.executors.remote.board import Board
from tickbook.executors.remote.changes import Changes
from tickbook.executors.remote.cluster import Address, JobStatus, Refused, Unavailable
from tickbook.executors.remote.plan import Ending, Plan
from tickbook.files import make_folder, remove_tree
from tickbook.runner.executor import Disowned, Result, Step
from tickbook.runner.failure import as_reason
from tickbook.service import Service
from tickbook.store import claims, remote_files, remote_runs
from tickbook.store.database import persistently, transaction
from tickbook.store.remote_runs import Standing

HANDLE_PREFIX = "remote/"
ORDERS_WAIT = timedelta(seconds=20)
"""The longest that the API holds an agent's request for orders, and so its longest silence."""

_RETRY_SECONDS = 1
_DEAD_AFTER = timedelta(seconds=3)
"""An agent that is told to stop reports every second. Its job must also have ended."""
_DEAF_AFTER = timedelta(seconds=15)
"""After this much silence, an agent that was told to stop is stopped through its cluster."""
_GONE = JobStatus("lost", "it was deleted")


@dataclass(frozen=True)
class Surroundings:
    service: Service
    runner_id: str
    changes: Changes
    board: Callable[[Address], Board]
    let_go: Callable[[str], None]


class RemoteWorkload:
    def __init__(self, around: Surroundings, run_id: str, plan: Plan, folder: Path) -> None:
        self.handle = HANDLE_PREFIX + run_id
        self.executor: ExecutorName = plan.address.executor
        self.job: str | None = plan.job.name
        self.notes = plan.notes
        self.secrets = plan.instructions.secrets
        self.deliver_input = folder / "deliver-input.json"
        self._around = around
        self._database = around.service.pool
        self._run_id = run_id
        self._plan = plan
        self._folder = folder
        self._woken = asyncio.Event()
        self._stopped_for: str | None = None
        self._deliver_seconds: float | None = None
        self._checkpoint: str | None = None
        self._waiting_for: str | None = None

    def sha256(self, step: Step) -> str:
        return self._plan.instructions.steps[step].sha256

    def is_ready(self) -> bool:
        return True

    def start(self, step: Step, timeout_seconds: float | None = None) -> None:
        """`result` does the work, so that a worker that takes over finishes a half-made start."""
        if step == "deliver":
            self._deliver_seconds = timeout_seconds

    def stop(self, why: str) -> None:
        if self._stopped_for is None:
            self._stopped_for = why
            self._woken.set()

    async def logs(self, step: Step) -> AsyncIterator[tuple[int, bytes]]:
        """The API stores the agent's log itself, so it stays live while no worker follows."""
        nothing: list[tuple[int, bytes]] = []
        for part in nothing:
            yield part

    async def result(self, step: Step) -> Result:
        while True:
            self._woken.clear()
            standing = await self._read()
            if ending := standing.main_ending if step == "main" else standing.deliver_ending:
                return await self._result_of(Ending.model_validate_json(ending), step)
            if standing.stopped_for and not standing.started_at:
                return await self._result_of(_presumed_ending(standing, step), step)
            if await self._send_orders(standing):
                continue
            try:
                if await self._follow_job(standing):
                    standing = await self._read()
                    if not (standing.main_ending if step == "main" else standing.deliver_ending):
                        return await self._result_of(_presumed_ending(standing, step), step)
            except (Unavailable, Refused) as error:
                await self._say_waiting(standing, f"the cluster: {error}")
                await self._wait(standing, _RETRY_SECONDS)

    def loss(self) -> str | None:
        return None

    async def save_checkpoint(self, text: str) -> None:
        async def save() -> None:
            vault, run_id = self._around.service.vault, self._run_id
            async with transaction(self._database) as sql:
                if await remote_runs.save_checkpoint(sql, run_id, self._around.runner_id, text):
                    await remote_files.put(sql, vault, run_id, "deliver-input", self.deliver_input)

        await persistently(save)

    def load_checkpoint(self) -> str | None:
        return self._checkpoint

    def discard(self) -> None:
        """The job goes once the claim is closed, so a run that changed hands is left alone."""
        remove_tree(self._folder)
        self._around.let_go(self._run_id)

    async def _read(self) -> Standing:
        standing = await persistently(lambda: remote_runs.standing(self._database, self._run_id))
        if standing is None or standing.follower_id != self._around.runner_id:
            raise Disowned
        self._checkpoint = standing.checkpoint
        return standing

    async def _write(self, change: Callable[..., Awaitable[None]], *values: object) -> None:
        await persistently(
            lambda: change(self._database, self._run_id, self._around.runner_id, *values)
        )

    async def _wait(self, standing: Standing, seconds: float | None) -> None:
        await self._around.changes.wait(self._run_id, standing.version, seconds, self._woken)

    async def _send_orders(self, standing: Standing) -> bool:
        """Returns whether there was one to send."""
        if self._stopped_for and not standing.stopped_for:
            await self._write(remote_runs.stop, self._stopped_for, "")
        elif self._deliver_seconds and not standing.deliver_seconds:
            await self._write(remote_runs.release_deliver, self._deliver_seconds)
        else:
            return False
        return True

    async def _follow_job(self, standing: Standing) -> bool:
        """Take the next step, or wait for news. Returns True once the agent is known to be dead."""
        board, name = self._around.board(self._plan.address), self._plan.job.name
        with board.listening(name, self._woken.set):
            if not (standing.job_created or standing.agent_sha256):
                await self._create(board)
                return False
            status = board.jobs.get(name)
            if status is None or status.ended:
                status = await board.cluster.status(name) or _GONE
            if standing.stopped_for:
                silence = _silence(standing)
                if status.ended and silence > _DEAD_AFTER:
                    return True
                if silence > _DEAF_AFTER:
                    await board.cluster.remove(name)
                await self._wait(standing, _RETRY_SECONDS)
            elif status.phase == "expired" and not standing.agent_sha256:
                if await board.cluster.remove(name):
                    await self._write(remote_runs.note_job_created, False)
            elif status.ended:
                # The agent reports before it exits, perhaps since the row was read.
                if (await self._read()).version == standing.version:
                    await self._write(remote_runs.stop, *_why_it_ended(status, standing))
            else:
                await self._say_waiting(standing, self._awaited(status))
                await self._wait(standing, None)
        return False

    async def _create(self, board: Board) -> None:
        job = self._plan.job
        try:
            await board.cluster.create(job)
        except Refused as error:
            await self._write(remote_runs.stop, "start_failed", f"cluster_refused: {error}")
        else:
            board.jobs.setdefault(job.name, JobStatus("pending", "its job was just created"))
            await self._write(remote_runs.note_job_created, True)

    def _awaited(self, status: JobStatus) -> str:
        if status.phase == "running":
            return f"its job to reach Tickbook's API at {self._plan.api_url}"
        return f"the cluster: {status.reason}"

    async def _say_waiting(self, standing: Standing, what: str) -> None:
        """An agent that has claimed the run says for itself what it waits for."""
        if not standing.agent_sha256 and what != self._waiting_for:
            self._waiting_for, wait = what, (self._run_id, as_reason(what))
            await persistently(lambda: claims.say_waiting(self._database, [wait]))

    async def _result_of(self, ending: Ending, step: Step) -> Result:
        output = self._folder / f"{step}-output.json"
        make_folder(self._folder)
        if not ending.output_is_plain:
            output.mkdir(exist_ok=True)  # The reader then gives the same reason as for a local run.
        elif ending.output_bytes > limits.OUTPUT_BYTES:
            with output.open("wb") as file:
                file.truncate(limits.OUTPUT_BYTES + 1)  # Likewise. The file takes no space.
        elif ending.output_bytes:
            await persistently(lambda: self._download(output))
        return Result(
            exit_code=ending.exit_code,
            started_at=ending.started_at,
            ended_at=ending.ended_at,
            stopped_for=ending.stopped_for and as_reason(ending.stopped_for),
            detail=ending.detail,
            output=output,
        )

    async def _download(self, output: Path) -> None:
        vault = self._around.service.vault
        with output.open("wb") as file:
            async for part in remote_files.read(self._database, vault, self._run_id, "output"):
                file.write(part)


def _silence(standing: Standing) -> timedelta:
    """For how long the agent has not answered the order to stop."""
    assert standing.stopped_at
    return standing.now - max(standing.stopped_at, standing.seen_at or standing.stopped_at)


def _why_it_ended(status: JobStatus, standing: Standing) -> tuple[str, str]:
    if status.phase == "out_of_memory":
        return "memory", status.reason
    if status.phase == "failed" and not standing.started_at:
        return "start_failed", as_reason(f"launch_failed: its job failed: {status.reason}")
    return as_reason(f"job_lost: its job ended with no result: {status.reason or 'it exited'}"), ""


def _presumed_ending(standing: Standing, step: Step) -> Ending:
    """For a step whose agent never reported. It cannot have outlived its last request by long."""
    assert standing.stopped_at
    started_at, ended_at = standing.started_at, standing.stopped_at
    if step == "deliver" and standing.main_ending:
        started_at = Ending.model_validate_json(standing.main_ending).ended_at
    if started_at and standing.seen_at:
        ended_at = max(started_at, standing.seen_at, min(ended_at, standing.seen_at + ORDERS_WAIT))
    return Ending(
        started_at=started_at,
        ended_at=ended_at,
        stopped_for=standing.stopped_for,
        detail=standing.stop_detail[:2000],
    )
