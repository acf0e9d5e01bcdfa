"""Prepares remote runs, takes over those of other workers, and removes the jobs that have ended."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import structlog

from tickbook.executors.remote import jobs
from tickbook.executors.remote.board import Board
from tickbook.executors.remote.changes import Changes
from tickbook.executors.remote.cluster import Address, Refused, Unavailable, connect, job_name
from tickbook.executors.remote.plan import Plan, run_token
from tickbook.executors.remote.staging import stage
from tickbook.executors.remote.workload import HANDLE_PREFIX, RemoteWorkload, Surroundings
from tickbook.files import make_folder, remove_tree
from tickbook.runner.executor import Disowned, Workload, WriteInput
from tickbook.runner.failure import StartFailure
from tickbook.runner.spec import OnWait, RunSpec
from tickbook.service import Service
from tickbook.store import remote_files, remote_runs
from tickbook.store.database import UNAVAILABLE, persistently, transaction

_PATIENCE_SECONDS = 900
"""How long a new job tries to reach the API before it gives up."""
_SWEEP_SECONDS = 3

log = structlog.get_logger()


class RemoteExecutor:
    sandboxed = False

    def __init__(self, service: Service, runner_id: str) -> None:
        self._service = service
        self._runner_id = runner_id
        self._folder = service.home.runner / "remote"
        self._boards: dict[Address, Board] = {}
        self._in_care: set[str] = set()
        """The runs whose jobs may be being created, and so must not be removed yet."""
        self._some_ended = asyncio.Event()
        self._around = Surroundings(
            service, runner_id, Changes(service.pool), self.board, self._let_go
        )
        self._sweeping = asyncio.create_task(self._keep_sweeping())

    def board(self, address: Address) -> Board:
        """Raises Refused if this worker has no way to reach the cluster."""
        if address not in self._boards:
            self._boards[address] = Board(connect(address))
        return self._boards[address]

    async def prepare(self, spec: RunSpec, write_input: WriteInput, on_wait: OnWait) -> Workload:
        service, run_id, runtime = self._service, spec.run.id, spec.runtime
        address, api_url = jobs.address_of(runtime), jobs.api_url_for(runtime, service.settings)
        try:
            self.board(address)
            job = jobs.job_for(
                *(service.home, runtime, job_name(run_id), api_url),
                patience_seconds=_PATIENCE_SECONDS,
                run=(run_id, run_token(service.vault, run_id)),
                image=spec.recipe.image,
            )
        except Refused as error:
            raise StartFailure("cluster_refused", str(error)) from None
        make_folder(self._folder)
        folder = Path(mkdtemp(dir=self._folder))
        try:
            notes, instructions = await stage(folder, spec, write_input, folder / "materials.tar")
            plan = Plan(
                notes=notes,
                project_name=spec.project.name if spec.project else None,
                api_url=api_url,
                address=address,
                job=job,
                instructions=instructions,
            )
            await persistently(lambda: self._store(run_id, plan, folder / "materials.tar"))
        finally:
            remove_tree(folder)
        return self._workload(run_id, plan)

    async def attach(self, handle: str) -> Workload:
        service, run_id = self._service, handle.removeprefix(HANDLE_PREFIX)
        await persistently(lambda: remote_runs.take_over(service.pool, run_id, self._runner_id))
        plan = await persistently(lambda: Plan.load(service.pool, service.vault, run_id))
        if plan is None:
            raise Disowned
        return self._workload(run_id, plan)

    def discard_all_but(self, handles: Collection[str]) -> None:
        """The folder holds only copies of what is in the database."""
        remove_tree(self._folder)

    async def tidy(self) -> None:
        """Nothing is cached."""

    async def close(self) -> None:
        self._sweeping.cancel()
        await asyncio.gather(*(board.close() for board in self._boards.values()))

    async def _store(self, run_id: str, plan: Plan, materials: Path) -> None:
        vault, cluster = self._service.vault, plan.address.model_dump_json()
        encrypted = plan.encrypted(vault, run_id)
        async with transaction(self._service.pool) as connection:
            # If the run was withdrawn meanwhile, its launch will say so.
            if await remote_runs.prepare(connection, run_id, self._runner_id, cluster, encrypted):
                await remote_files.put(connection, vault, run_id, "materials", materials)

    def _workload(self, run_id: str, plan: Plan) -> Workload:
        self._in_care.add(run_id)
        return RemoteWorkload(self._around, run_id, plan, self._folder / run_id)

    def _let_go(self, run_id: str) -> None:
        self._in_care.discard(run_id)
        self._some_ended.set()

    async def _keep_sweeping(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SWEEP_SECONDS):
                    await self._some_ended.wait()
            self._some_ended.clear()
            try:
                await self._sweep()
            except UNAVAILABLE:
                continue
            except Exception:
                log.exception("removing ended jobs failed")

    async def _sweep(self) -> None:
        database, region = self._service.pool, self._service.settings.region
        unreachable = set()
        for run_id, cluster in await remote_runs.finished(database, self._runner_id, region):
            if run_id in self._in_care or cluster in unreachable:
                continue
            try:
                board = self.board(Address.model_validate_json(cluster))
                if await board.cluster.remove(job_name(run_id)):
                    await remote_runs.forget(database, run_id)
            except (Unavailable, Refused) as error:
                log.debug("cannot remove an ended job yet", run=run_id, error=str(error))
                unreachable.add(cluster)
