"""Lays a run out on disk. Its plan is all that a restarted worker needs to see it through."""

import asyncio
import json
import os
import shutil
from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path

from tickbook.core.cost import Allowance
from tickbook.core.incremental import Incremental
from tickbook.core.limits import MIB
from tickbook.core.position import cutoff
from tickbook.core.recipe import Script
from tickbook.core.runs import Attempt
from tickbook.core.values import Value, iso
from tickbook.executors.local.environments import Environment, Environments
from tickbook.executors.local.folders import Box, RunFolder, make_folder
from tickbook.executors.local.inherited import inherited_environment
from tickbook.executors.local.keeper import Launch
from tickbook.executors.local.sandbox.policy import Sandbox
from tickbook.runner import handler_host, launchers
from tickbook.runner.failure import StartFailure
from tickbook.runner.materials import Materials
from tickbook.service import Service
from tickbook.settings import Runtime
from tickbook.sources import modules
from tickbook.sources.header import Header
from tickbook.store import positions, receipts
from tickbook.store.database import persistently, snapshot


class Reading(Value):
    """The position as a run read it."""

    spec: Incremental
    generation: int
    watermark: datetime


class Step(Value):
    launch: Launch
    sha256: str
    environment: Path | None = None
    unused_environment: str | None = None
    """A virtual environment that the script's `#!` line names."""


class Plan(Value):
    org_id: str
    main: Step
    deliver: Step | None
    is_command: bool
    reading: Reading | None

    @property
    def environments(self) -> list[Environment]:
        steps = (self.main, self.deliver)
        return [Environment(step.environment) for step in steps if step and step.environment]


class Planner:
    def __init__(self, service: Service, sandbox: Sandbox | None, environments: Environments):
        self.service = service
        self.sandbox = sandbox
        self.environments = environments
        self.inherited = inherited_environment()
        self.lacks_tmp = sandbox is not None and not sandbox.allows_new_files_in("/tmp")

    def runtime(self, materials: Materials) -> Runtime:
        name = materials.recipe.runtime
        if name not in self.service.settings.runtimes:
            raise StartFailure("runtime_unknown", f"this worker has no runtime called {name}")
        return self.service.settings.runtimes[name]

    def allowance(self, run: Attempt, materials: Materials) -> Allowance:
        return Allowance.of(run.job, self.runtime(materials).price_micros_per_second)

    async def lay_out(
        self,
        folder: RunFolder,
        schedule_id: str,
        run: Attempt,
        materials: Materials,
        say_waiting: Callable[[str], Awaitable[None]],
    ) -> Plan:
        layout = _Layout(self, run, materials, say_waiting)
        recipe, command = materials.recipe, materials.command
        if recipe.script:
            main = await layout.script(folder.main, recipe.script, layout.runtime.launcher)
        else:
            main = await layout.handler(folder.main)
        deliver = recipe.deliver and await layout.script(folder.deliver, recipe.deliver, [])
        reading = None
        if command and command.incremental and run.job.incremental:
            spec, box = command.incremental, folder.main
            reading = await persistently(lambda: self._inject(box, schedule_id, spec, recipe.input))
        else:
            folder.main.input.write_text(json.dumps(recipe.input))
        plan = Plan(
            org_id=materials.org_id,
            main=main,
            deliver=deliver,
            is_command=command is not None,
            reading=reading,
        )
        folder.plan.write_text(plan.model_dump_json(), encoding="utf-8")
        return plan

    async def _inject(
        self, box: Box, schedule_id: str, spec: Incremental, given: dict[str, object]
    ) -> Reading:
        """Write the input with the cutoff and the ids. There may be millions, so they stream."""
        async with snapshot(self.service.pool) as connection:
            state = await receipts.load_state(connection, schedule_id)
            assert state and state.position
            watermark = state.position.watermark
            inputs = given | {spec.since_param: iso(cutoff(spec, watermark))}
            with box.input.open("wb") as file:
                file.write(json.dumps(inputs).encode().removesuffix(b"}"))
                if spec.seen_param:
                    file.write(f", {json.dumps(spec.seen_param)}: [".encode())
                    await positions.copy_ids(connection, self.service.vault, schedule_id, file)
                    file.write(b"]")
                file.write(b"}")
        return Reading(spec=spec, generation=state.position.generation, watermark=watermark)


class _Layout:
    def __init__(
        self,
        planner: Planner,
        run: Attempt,
        materials: Materials,
        say_waiting: Callable[[str], Awaitable[None]],
    ) -> None:
        self.planner = planner
        self.run = run
        self.materials = materials
        self.runtime = planner.runtime(materials)
        self.say_waiting = say_waiting

    async def script(self, box: Box, script: Script, launcher: list[str]) -> Step:
        self._furnish(box)
        cached, file = self.materials.files[script.uri], box.path / f"script{script.ending}"
        if cached.path.stat().st_size < MIB:
            sha256 = launchers.place_script(cached, file)
        else:
            sha256 = await asyncio.to_thread(launchers.place_script, cached, file)
        header = Header.read(file) if script.ending == ".py" else Header()
        python = launchers.needs_python(launcher, script.ending)
        argv = launchers.command_for(script, file, launcher)
        step = await self._step(box, argv, header, python, sha256)
        if script.ending == ".py" and (named := launchers.virtual_environment_named_by(file)):
            return step.model_copy(update={"unused_environment": named})
        return step

    async def handler(self, box: Box) -> Step:
        self._furnish(box)
        command = self.materials.command
        assert command
        cached, module = self.materials.files[command.id], box.path / "module"
        await asyncio.to_thread(modules.unpack, cached.path, module)
        host = shutil.copy(handler_host.__file__, box.path)
        argv = [*(self.runtime.launcher or ["python"]), str(host), str(module), command.function]
        header = Header.read(module / "handlers/handler.py")
        return await self._step(box, argv, header, True, cached.sha256)

    def _furnish(self, box: Box) -> None:
        make_folder(box.work)
        box.connections.write_text(json.dumps(self.materials.secrets.connections))

    async def _step(
        self, box: Box, argv: list[str], header: Header, python: bool, sha256: str
    ) -> Step:
        header = header.with_dependencies(self.materials.recipe.dependencies)
        if not (python or header.table):
            return Step(launch=self._launch(box, argv, None), sha256=sha256)
        environments, org_id = self.planner.environments, self.materials.org_id
        environment = await environments.provide(org_id, header, self.say_waiting)
        launch = self._launch(box, argv, environment)
        return Step(launch=launch, sha256=sha256, environment=environment.folder)

    def _launch(self, box: Box, argv: list[str], environment: Environment | None) -> Launch:
        sandbox, memory_mib = self.planner.sandbox, self.runtime.memory_mib
        readable = environment.readable if environment else []
        access = None
        if sandbox:
            access = sandbox.access(writable=[box.path], readable=readable, runtime=self.runtime)
        return Launch(
            argv=argv,
            env=self._variables(box, environment.prefix if environment else None),
            cwd=str(box.work),
            access=access,
            timeout_seconds=self.planner.allowance(self.run, self.materials).seconds,
            memory_bytes=memory_mib and memory_mib * MIB,
            secrets=self.materials.secrets.words(),
        )

    def _variables(self, box: Box, environment: Path | None) -> dict[str, str]:
        variables = {"PATH": os.defpath} | self.planner.inherited | self.runtime.env
        if environment:
            variables["PATH"] = f"{environment / 'bin'}{os.pathsep}{variables['PATH']}"
        if self.planner.lacks_tmp:
            variables.setdefault("TMPDIR", str(box.path))
        if window := self.run.window:
            variables |= {"WBC_WINDOW_START": iso(window.start), "WBC_WINDOW_END": iso(window.end)}
        return {
            **variables,
            **self.materials.secrets.storage.as_variables(),
            # Else tools would look for the service user's own credentials.
            "HOME": str(box.work),
            "PYTHONUNBUFFERED": "1",
            "WBC_TASK_RUN_ID": self.run.id,
            "TICKBOOK_INPUT_FILE": str(box.input),
            "TICKBOOK_OUTPUT_FILE": str(box.output),
            "TICKBOOK_CONNECTIONS_FILE": str(box.connections),
        }
