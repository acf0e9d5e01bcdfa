"""Fills a run's folder, and works out the command, variables and sandbox of each step."""

import json
import os
from pathlib import Path

from tickbook.core.limits import MIB
from tickbook.core.values import Value
from tickbook.executors.local.environments import Environment, Environments
from tickbook.executors.local.folders import Box, RunFolder
from tickbook.executors.local.inherited import inherited_environment
from tickbook.executors.local.keeper import Launch
from tickbook.executors.local.own_packages import VIEW_VARIABLE
from tickbook.executors.local.sandbox.policy import Sandbox
from tickbook.files import make_folder
from tickbook.runner.executor import WriteInput
from tickbook.runner.inputs import RunNotes
from tickbook.runner.spec import OnWait, RunSpec
from tickbook.sources.source import Source


class StagedStep(Value):
    launch: Launch
    sha256: str
    environment: Path | None = None
    unused_environment: str | None = None


class StagedRun(RunNotes):
    """Saved in the run's folder for the next worker, which may be of a later version."""

    main: StagedStep
    deliver: StagedStep | None


class Stager:
    def __init__(self, sandbox: Sandbox | None, environments: Environments) -> None:
        self._sandbox = sandbox
        self._environments = environments
        self._inherited = inherited_environment()
        self._lacks_tmp = sandbox is not None and not sandbox.allows_new_files_in("/tmp")

    async def stage(
        self, folder: RunFolder, spec: RunSpec, write_input: WriteInput, on_wait: OnWait
    ) -> StagedRun:
        make_folder(folder.path)
        main = await self._step(folder.main, spec, spec.main, spec.runtime.launcher, on_wait)
        deliver = None
        if spec.deliver:
            deliver = await self._step(folder.deliver, spec, spec.deliver, [], on_wait)
        staged = StagedRun(**dict(await write_input(folder.main.input)), main=main, deliver=deliver)
        folder.staged.write_bytes(staged.model_dump_json().encode())
        return staged

    async def _step(
        self, box: Box, spec: RunSpec, source: Source, launcher: list[str], on_wait: OnWait
    ) -> StagedStep:
        for folder in (box.path, box.work):
            make_folder(folder)
        box.connections.write_bytes(json.dumps(spec.secrets.connections).encode())
        program = await source.unpack(box.path, launcher)
        runtime, project, access = spec.runtime, program.project, None
        environment = await self._environments.for_program(
            spec.org_id, program, spec.recipe.dependencies, on_wait
        )
        if self._sandbox:
            shared = self._sandbox.shared_access(
                runtime, environment.readable if environment else []
            )
            access = shared.with_folder(str(box.path))
        launch = Launch(
            argv=program.argv,
            env=self._variables(box, spec, environment)
            | ({VIEW_VARIABLE: str(box.project)} if project else {}),
            cwd=str(box.project if project else box.work),
            access=access,
            timeout_seconds=spec.allowance.seconds,
            memory_bytes=runtime.memory_mib and runtime.memory_mib * MIB,
            secrets=spec.secrets.words(),
        )
        return StagedStep(
            launch=launch,
            sha256=program.sha256,
            environment=environment.folder if environment else None,
            unused_environment=program.unused_environment,
        )

    def _variables(self, box: Box, spec: RunSpec, python: Environment | None) -> dict[str, str]:
        # Without a HOME of their own, tools would look for the service user's credentials.
        own = {"HOME": str(box.work)} | spec.variables() | box.variables()
        variables = {"PATH": os.defpath} | self._inherited | spec.runtime.env | own
        if python:
            variables["PATH"] = f"{python.prefix / 'bin'}{os.pathsep}{variables['PATH']}"
        if self._lacks_tmp:
            variables.setdefault("TMPDIR", str(box.path))
        return variables
