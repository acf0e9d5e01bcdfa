"""What a run executes: a tree of files with a digest, and the command that starts it."""

import asyncio
import hashlib
import json
import re
import shutil
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from dataclasses import dataclass, field
from pathlib import Path

from tickbook.core.limits import MIB
from tickbook.core.recipe import SCRIPT_ENDINGS, Script
from tickbook.runner import handler_host
from tickbook.runner.failure import StartFailure
from tickbook.sources import modules
from tickbook.sources.header import Header
from tickbook.sources.manifest import ModuleCommand
from tickbook.sources.projects import Project
from tickbook.sources.scripts import Cached

NO_INTERPRETER = (
    f"a script that doesn't end in {', '.join(SCRIPT_ENDINGS)} needs a #! line, or a runtime that "
    "has a launcher"
)

_PYTHONS = (["python"], ["python3"])
_PYTHON_LINE = re.compile(r"#!.*\b(python[\d.]*|uv run)\b")
_SHELL_LINE = re.compile(r"#!.*\b(ba|da|k|z)?sh\b")


@dataclass(frozen=True)
class Program:
    """A source that has been unpacked."""

    sha256: str
    argv: list[str]
    needs_python: bool
    """If so, `python` must be found on the PATH, in an environment that meets the header."""
    header: Header = field(default_factory=Header)
    unused_environment: str | None = None
    """A virtual environment that a Python script's `#!` line names."""
    project: Project | None = None
    """If set, the executor starts it in a private copy of this, with the project's environment."""


@dataclass(frozen=True)
class Source(ABC):
    name: str
    file: Cached | None

    @abstractmethod
    async def unpack(self, folder: Path, launcher: list[str]) -> Program:
        """Write a private copy, so that no run can change what another one runs."""


@dataclass(frozen=True)
class CommandSource(Source):
    """A definition's `run`. Its file is its project's bundle, if it has a project."""

    argv: list[str]
    project: Project | None

    async def unpack(self, folder: Path, launcher: list[str]) -> Program:
        """The command line is whole, so it takes no launcher."""
        if self.project:
            return Program(self.project.file.sha256, self.argv, True, project=self.project)
        sha256 = hashlib.sha256(json.dumps(self.argv).encode()).hexdigest()
        return Program(sha256, self.argv, self.argv[:1] in _PYTHONS)


@dataclass(frozen=True)
class ModuleSource(Source):
    file: Cached
    command: ModuleCommand

    async def unpack(self, folder: Path, launcher: list[str]) -> Program:
        module = folder / "module"
        await asyncio.to_thread(modules.unpack, self.file.path, module)
        host, _ = (shutil.copy(file, folder) for file in handler_host.FILES)
        argv = [*(launcher or ["python"]), str(host), str(module), self.command.function]
        return Program(self.file.sha256, argv, True, Header.read(module / "handlers/handler.py"))


@dataclass(frozen=True)
class ScriptSource(Source):
    file: Cached
    script: Script

    async def unpack(self, folder: Path, launcher: list[str]) -> Program:
        if self.file.path.stat().st_size < MIB:  # A thread would cost more than the copy.
            return self._unpack(folder, launcher)
        return await asyncio.to_thread(self._unpack, folder, launcher)

    def _unpack(self, folder: Path, launcher: list[str]) -> Program:
        ending, sha256 = self.script.ending, self.file.sha256
        copy = folder / f"script{ending}"
        with self.file.path.open("rb") as original, copy.open("wb") as written:
            written.write(first := original.readline(4096))
            shutil.copyfileobj(original, written)
        first_line = first.decode("utf-8-sig", "replace")
        if ending not in SCRIPT_ENDINGS and _PYTHON_LINE.match(first_line):
            ending = ".py"
        elif ending not in SCRIPT_ENDINGS and _SHELL_LINE.match(first_line):
            ending = ".sh"
        if ending == ".sh" and (first.startswith(BOM_UTF8) or first.endswith(b"\r\n")):
            # It was saved on Windows, and a shell would take each carriage return as text.
            text = copy.read_bytes().removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")
            copy.write_bytes(text)
            sha256 = hashlib.sha256(text).hexdigest()
        argv = self._command(copy, launcher or _usual_launcher(ending, first_line))
        if ending == ".py":
            return Program(sha256, argv, True, Header.read(copy), _environment_in(first_line))
        python = ending == ".pyz" or launcher[:1] in _PYTHONS
        return Program(sha256, argv, python)

    def _command(self, file: Path, launcher: list[str]) -> list[str]:
        main_class, args = self.script.main_class, self.script.args
        if Path(launcher[0]).name == "java":
            jar = ["-cp", str(file), main_class] if main_class else ["-jar", str(file)]
            return [*launcher, *jar, *args]
        return [*launcher, *(["--class", main_class] if main_class else []), str(file), *args]


def _usual_launcher(ending: str, first_line: str) -> list[str]:
    if ending in (".py", ".pyz", ".jar"):
        return ["java" if ending == ".jar" else "python"]
    interpreter = first_line[2:].strip().split(maxsplit=1) if first_line.startswith("#!") else []
    if not interpreter and ending != ".sh":
        raise StartFailure("no_interpreter", NO_INTERPRETER)
    return interpreter or ["/bin/sh"]


def _environment_in(first_line: str) -> str | None:
    found = re.match(r"#!\s*(\S+)/bin/python", first_line)
    return found[1] if found and found[1] not in ("/usr", "/usr/local") else None
