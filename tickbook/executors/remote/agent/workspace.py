"""Fills the agent's folder: the run's files, its project, and each step's Python environment."""

from __future__ import annotations

import os
import shutil
import sys
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tickbook.executors.remote.agent.link import Link
from tickbook.executors.remote.agent.processes import Command

_INSTALL_SECONDS = 3600


class CannotStart(Exception):
    """Reads as `code: detail`, which becomes the run's reason."""


class Workspace:
    def __init__(
        self,
        root: Path,
        link: Link,
        instructions: dict[str, Any],
        stop_reason: Callable[[], str | None],
    ) -> None:
        self.root = root
        self._link = link
        self._instructions = instructions
        self._steps: dict[str, dict[str, Any]] = instructions["steps"]
        self._stop_reason = stop_reason
        self._variables = {"PATH": os.defpath, **os.environ, **instructions["settings"]}
        self._uv = shutil.which("uv", path=self._variables["PATH"])

    def fill(self) -> None:
        self._unpack("materials", self.root)
        # Many images have only `python3`.
        (self.root / "bin").mkdir()
        (self.root / "bin" / "python").symlink_to(sys.executable)
        for step, plan in self._steps.items():
            if plan["in_project"]:
                self._unpack("project", self.root / step / "project")
            if plan["environment"]:
                self._link.call("PUT", "waiting", {"what": "its dependencies to be installed"})
                self._build(step, plan["environment"])

    def command(self, step: str) -> Command:
        box, plan, theirs = self.root / step, self._steps[step], self._instructions["root"]
        variables = {**self._variables, **self._instructions["variables"]}
        for name in ("input", "output", "connections"):
            variables[f"TICKBOOK_{name.upper()}_FILE"] = str(box / f"{name}.json")
        own = [str(box / "venv" / "bin")] if plan["environment"] else []
        variables["PATH"] = os.pathsep.join([*own, variables["PATH"], str(self.root / "bin")])
        argv = [
            str(self.root) + word[len(theirs) :] if word.startswith(theirs) else word
            for word in plan["argv"]
        ]
        return Command(argv, variables, box / ("project" if plan["in_project"] else "work"))

    def _unpack(self, name: str, folder: Path) -> None:
        archive = self.root / f"{name}.tar"
        self._link.download(name, archive)
        folder.mkdir(exist_ok=True)
        with tarfile.open(archive, encoding="utf-8") as packed:
            # Tickbook has checked the members' paths. Their owners mean nothing on this machine.
            for member in packed:
                member.uid, member.gid = os.getuid(), os.getgid()
                member.uname = member.gname = ""
                member.mode = 0o755 if member.mode & 0o100 or member.isdir() else 0o644
            packed.extraction_filter = lambda member, _: member
            packed.extractall(folder)
        archive.unlink()

    def _build(self, step: str, environment: dict[str, Any]) -> None:
        box = self.root / step
        folder = box / "project" if self._steps[step]["in_project"] else box
        ignored = {*environment["ignored_variables"], "UV_SYSTEM_PYTHON"}
        variables = {"UV_CACHE_DIR": str(self.root / "uv-cache"), **self._variables}
        variables = {name: value for name, value in variables.items() if name not in ignored}
        variables["VIRTUAL_ENV"] = str(box / "venv")
        if self._uv is None:
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "uv", "--target"]
            self._install([*pip, str(self.root / "uv")], self._variables, box)
            self._uv = str(self.root / "uv" / "bin" / "uv")
        python = environment["requires_python"] or sys.executable
        for arguments in (
            ["venv", str(box / "venv"), "--no-project", "--python", python],
            [*environment["uv_arguments"], "--python", str(box / "venv" / "bin" / "python")],
        ):
            self._install([self._uv, *arguments, "--quiet"], variables, folder)

    def _install(self, argv: list[str], variables: dict[str, str], folder: Path) -> None:
        command, said = Command(argv, variables, folder), bytearray()
        command.follow(said.extend, self._stop_reason, _INSTALL_SECONDS, None)
        if command.exit_code or command.stopped_for:
            complaint = said.decode(errors="replace") or command.stopped_for or command.detail
            raise CannotStart(f"dependencies: {complaint}")
