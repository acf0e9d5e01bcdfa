"""`tickbook try`: runs one schedule of a file on this machine, with no server."""

import asyncio
import hashlib
import json
import os
import subprocess
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any
from uuid import uuid4
from zoneinfo import ZoneInfo

import platformdirs
from cyclopts import Parameter

from tickbook.cli.deploying import LocalProject, pack_module
from tickbook.cli.exits import FAILED
from tickbook.cli.options import File, parse_object, read_file
from tickbook.cli.output import Json, note
from tickbook.cli.schedule_file import ScheduleFile, load
from tickbook.cli.uploads import LocalScript
from tickbook.core.errors import Invalid, NotFound
from tickbook.core.position import Held
from tickbook.core.quoting import brief
from tickbook.core.recipe import CommandLine, Script
from tickbook.core.runs import ProjectVersion
from tickbook.core.timing.zones import read_local_time, zone
from tickbook.core.values import Window, floor_second, iso
from tickbook.executors.local.environments import Environments
from tickbook.executors.local.folders import Box
from tickbook.executors.local.own_packages import VIEW_VARIABLE
from tickbook.runner.failure import StartFailure
from tickbook.sources.manifest import ModuleCommand, check_input
from tickbook.sources.projects import Contents, Project
from tickbook.sources.scripts import Cached
from tickbook.sources.source import CommandSource, ModuleSource, ScriptSource, Source
from tickbook.sources.trial import TrialPosition, TrialRun

_NOT_PASSED_ON = ("WBC_", "TICKBOOK_", "PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")


def try_(
    file: File,
    name: str,
    *,
    start: Annotated[str, Parameter(name="--from")],
    end: Annotated[str, Parameter(name="--to")],
    connections: File | None = None,
) -> int:
    """Run one schedule of a file here, over a window, with no server.

    Your own environment variables stand in for the identity's `env`, and there is no sandbox.

    Parameters
    ----------
    file
        A file for `apply`.
    name
        The schedule's name in that file.
    start
        The window's start. With no offset, it is read in the schedule's zone.
    end
        The window's end, which is exclusive.
    connections
        A JSON file of secrets by name, or - for standard input.
    """
    loaded = load(file)
    body = _schedule_in(loaded, name)
    local = zone(str(body.get("timezone", "UTC")))
    since, until = read_local_time(start, local, "--from"), read_local_time(end, local, "--to")
    window = Window(start=floor_second(since), end=floor_second(until))
    if window.start >= window.end:
        raise Invalid("must be at least a second before --to", field="--from")
    secrets = parse_object(read_file(connections), "--connections") if connections else {}
    with TemporaryDirectory(prefix="tickbook-try-") as scratch:
        try:
            _Trial(loaded, body, window, local, secrets, Path(scratch).resolve()).run()
        except (Held, StartFailure) as failure:
            note(f"{name} FAILED: {failure.detail if isinstance(failure, Held) else failure}")
            return FAILED
    note(f"{name} SUCCEEDED over {window}.")
    return 0


def _schedule_in(file: ScheduleFile, name: str) -> Json:
    """The schedule's fields, over those of its saved workflow."""
    bodies = {str(each.body.get("name")): each.body for each in file.schedules}
    if (body := bodies.get(name)) is None:
        raise NotFound(f"the file has no schedule {brief(name)}; it has {', '.join(bodies)}")
    saved = [each.body for each in file.workflows if each.body.get("name") == body.get("workflow")]
    if "workflow" in body and not saved:
        raise Invalid("is not in the file, so it cannot be tried here", field="workflow")
    layers = [*saved[:1], body]
    for layer in layers:
        _check_shape(layer)
    return layers[0] | body | {"input": layers[0].get("input", {}) | body.get("input", {})}


def _check_shape(fields: Json) -> None:
    """Only what a trial reads is checked here. `apply --dry-run` checks the rest."""
    for name, value in fields.items():
        if name in ("input", "definition", "deliver") and not isinstance(value, dict):
            raise Invalid("must be a set of fields", field=name)
        if name in ("definition", "deliver"):
            _check_shape(value)
        is_words = isinstance(value, list) and all(isinstance(word, str) for word in value)
        if name in ("run", "args", "dependencies") and not is_words:
            raise Invalid("must be a list of words, like [python, job.py]", field=name)


@dataclass(frozen=True)
class _Trial:
    file: ScheduleFile
    body: Json
    window: Window
    zone: ZoneInfo
    connections: Json
    folder: Path

    def run(self) -> None:
        """Raises Held if the run fails."""
        definition, given = self.body.get("definition", {}), self.body["input"]
        if "command" not in definition:
            return _show(self._step(self._source(definition, self.body.get("args", [])), given))
        module, command = self._module(definition["command"])
        check_input(command, given)
        if command.incremental is None:
            return _show(self._step(module, given))
        # The window's start stands in for the watermark, and no id is known yet.
        position, run = TrialPosition(command.incremental, self.window.start), TrialRun()
        position.open(run)
        started_at = datetime.now(UTC)
        run.output = self._step(module, given | run.injected)
        position.commit(run, started_at, datetime.now(UTC))
        note(f"{command.id} returned {run.returned} items, of which {len(run.delivered)} are new.")
        if run.delivered and (deliver := definition.get("deliver")):
            self._step(self._source(deliver, deliver.get("args", [])), run.delivered)
        return None

    def _source(self, step: Json, args: list[str]) -> Source:
        if words := step.get("run"):
            argv = CommandLine.of(words, args, None, self.zone.key).argv(self.window)
            return CommandSource(words[0], None, argv, self._project())
        if not isinstance(local := step.get("uri"), LocalScript):
            raise Invalid("only a `run`, a `script` or a module of the file can be tried here")
        with local.open() as content:
            file = self._keep([content.read()])
        script = Script(uri=local.name, args=args, main_class=step.get("main_class"))
        return ScriptSource(local.name, file, script)

    def _project(self) -> Project | None:
        """It is packed first, so that a file which a deploy would leave out is missed here too."""
        if self.file.project is None:
            return None
        local = LocalProject.pack(self.file.project)
        file = self._keep(local.packed.parts)
        with file.path.open("rb") as archive:
            contents = Contents.read(archive)
        return Project(local.name, ProjectVersion(sha256=file.sha256), file, contents)

    def _module(self, command_id: object) -> tuple[Source, ModuleCommand]:
        for blob, manifest in map(pack_module, self.file.modules):
            for command in manifest.commands:
                if command.id == command_id:
                    file = self._keep([blob.open().read()])
                    return ModuleSource(command.id, file, command), command
        raise NotFound(f"no module in the file's `modules` has the command {brief(command_id)}")

    def _keep(self, parts: list[bytes]) -> Cached:
        path = self.folder / uuid4().hex
        with path.open("w+b") as file:
            file.writelines(parts)
            file.seek(0)
            return Cached(path, hashlib.file_digest(file, "sha256").hexdigest())

    def _step(self, source: Source, given: object) -> Any:
        """Run it with this input, and return its output."""
        box = Box(self.folder / uuid4().hex)
        box.work.mkdir(parents=True)
        box.input.write_text(json.dumps(given))
        box.connections.write_text(json.dumps(self.connections))
        argv, folder, variables = asyncio.run(self._prepare(source, box))
        try:
            done = subprocess.run(argv, cwd=folder, env=variables, stdin=subprocess.DEVNULL)
        except OSError as error:
            raise Held("run_failed", f"cannot start {argv[0]}: {error.strerror}") from None
        if done.returncode:
            raise Held("run_failed", f"exit code {done.returncode}")
        try:
            return json.loads(box.output.read_bytes()) if box.output.exists() else None
        except ValueError as error:
            raise Held("unreadable_output", f"its output is not JSON: {error}") from None

    async def _prepare(self, source: Source, box: Box) -> tuple[list[str], Path, dict[str, str]]:
        async def say_waiting(what: str) -> None:
            note(f"Waiting for {what}.")

        program = await source.unpack(box.path, [])
        environments = Environments(platformdirs.user_cache_path("tickbook") / "trials", None)
        environments.tidy()
        dependencies = self.body.get("dependencies", [])
        python = await environments.for_program("try", program, dependencies, say_waiting)
        variables = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_PASSED_ON)}
        if python:
            variables["PATH"] = os.pathsep.join([str(python.prefix / "bin"), *os.get_exec_path()])
        folder = box.work
        if program.project:
            program.project.extract(folder := box.project)
            variables[VIEW_VARIABLE] = str(folder)
        variables |= box.variables() | {
            "HOME": str(box.work),
            "PWD": str(folder),
            "WBC_TASK_RUN_ID": f"try-{self.folder.name[-8:]}",
            "WBC_WINDOW_START": iso(self.window.start),
            "WBC_WINDOW_END": iso(self.window.end),
        }
        return program.argv, folder, variables


def _show(output: object) -> None:
    if output is not None:
        note(f"Its output: {json.dumps(output, ensure_ascii=False)[:2000]}")
