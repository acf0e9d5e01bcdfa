"""Packs a run's files for its agent, and works out each step's command and environment."""

import asyncio
import json
import tarfile
from pathlib import Path

from tickbook.core.limits import MIB
from tickbook.executors.remote.plan import Environment, Instructions, StepPlan
from tickbook.files import make_folder
from tickbook.runner.executor import Step, WriteInput
from tickbook.runner.inputs import RunNotes
from tickbook.runner.spec import RunSpec
from tickbook.sources.header import overriding_variables
from tickbook.sources.source import Program, Source


async def stage(
    folder: Path, spec: RunSpec, write_input: WriteInput, archive: Path
) -> tuple[RunNotes, Instructions]:
    """A project is not packed, since the API serves its bundle from where it is stored."""
    runtime = spec.runtime
    steps: dict[Step, StepPlan] = {
        "main": await _step(folder / "main", spec, spec.main, runtime.launcher)
    }
    if spec.deliver:
        steps["deliver"] = await _step(folder / "deliver", spec, spec.deliver, [])
    notes = await write_input(folder / "main" / "input.json")
    await asyncio.to_thread(_pack, folder, list(steps), archive)
    return notes, Instructions(
        root=str(folder),
        steps=steps,
        settings=runtime.env,
        variables=spec.variables(),
        secrets=spec.secrets.words(),
        timeout_seconds=spec.allowance.seconds,
        memory_bytes=runtime.memory_mib and runtime.memory_mib * MIB,
    )


async def _step(box: Path, spec: RunSpec, source: Source, launcher: list[str]) -> StepPlan:
    make_folder(box / "work")
    (box / "connections.json").write_text(json.dumps(spec.secrets.connections))
    program = await source.unpack(box, launcher)
    return StepPlan(
        sha256=program.sha256,
        argv=program.argv,
        in_project=program.project is not None,
        environment=_environment(box, program, spec.recipe.dependencies),
    )


def _environment(box: Path, program: Program, dependencies: list[str]) -> Environment | None:
    """None if the step needs no packages. It then runs with the image's own Python."""
    if program.project:
        needs = program.project.contents.requirements
        python, arguments, settings = needs.requires_python, needs.uv_arguments, needs.uv_settings
        if not arguments:
            return None
    else:
        header = program.header.with_dependencies(dependencies)
        if not header.table:
            return None
        (box / "header.py").write_text(header.as_script(), encoding="utf-8")
        python, settings = header.requires_python, header.uv_settings
        arguments = ["sync", "--script", "header.py", "--active"]
    return Environment(
        requires_python=str(python),
        uv_arguments=arguments,
        ignored_variables=sorted(overriding_variables(settings)),
    )


def _pack(folder: Path, steps: list[Step], archive: Path) -> None:
    with tarfile.open(archive, "w") as packed:
        for step in steps:
            packed.add(folder / step, step)
