"""Python environments. uv builds one for each distinct script header or project lock."""

import asyncio
import hashlib
import json
import os
import re
import sys
import venv
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from uv import find_uv_bin

from tickbook.executors.local import own_packages
from tickbook.executors.local.sandbox.policy import Sandbox
from tickbook.executors.local.uv_tools import python_for, run_tool, uv_variables
from tickbook.files import make_folder, remove_tree, remove_unused
from tickbook.runner.failure import StartFailure
from tickbook.runner.spec import OnWait
from tickbook.sources.header import Header
from tickbook.sources.projects import Project
from tickbook.sources.source import Program

_KEPT_SECONDS = 60 * 86400
_UV_READS = (".config/uv", ".netrc", ".gitconfig")
"""Where an operator keeps the addresses and credentials of private indexes."""
_IGNORED_SETTING = re.compile(r"Ignoring unknown setting.*|during settings discovery(.*\n){,6}")
"""uv only warns of an unknown key in a project's settings. Older versions use the second form."""


@dataclass(frozen=True)
class Environment:
    folder: Path

    @property
    def prefix(self) -> Path:
        return self.folder / "venv"

    @property
    def readable(self) -> list[Path]:
        """What a sandbox must show: the environment, and the Python that it links to."""
        return [self.prefix, (self.prefix / "bin" / "python").resolve().parents[1]]

    @property
    def site_packages(self) -> Path:
        return next(self.prefix.glob("lib/python*/site-packages"))

    @property
    def _inventory(self) -> Path:
        """The size of each file. It is written last, so a build that was cut short has none."""
        return self.prefix / "lib" / "inventory.json"

    def is_ready(self) -> bool:
        """Cheap enough for every run. `python` is a link, so this also finds its target gone."""
        return self._inventory.exists() and (self.prefix / "bin" / "python").exists()

    def mark_ready(self) -> None:
        files = (path for path in self.prefix.rglob("*") if path.suffix != ".pyc")
        sizes = {str(path): path.lstat().st_size for path in files if not path.is_dir()}
        self._inventory.write_text(json.dumps(sizes))

    def discard_if_damaged(self) -> None:
        """Checks every file, so it is only worth its time after a run has failed."""
        with suppress(OSError, ValueError):
            sizes = json.loads(self._inventory.read_bytes())
            if all(os.lstat(path).st_size == size for path, size in sizes.items()):
                return
        remove_tree(self._inventory)


class Environments:
    def __init__(self, folder: Path, sandbox: Sandbox | None) -> None:
        self._folder = folder
        self._sandbox = sandbox
        self._locks: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()

    async def for_program(
        self, org_id: str, program: Program, dependencies: list[str], on_wait: OnWait
    ) -> Environment | None:
        if program.project:
            return await self._provide_for_project(org_id, program.project, on_wait)
        header = program.header.with_dependencies(dependencies)
        needs_one = program.needs_python or header.table
        return await self.provide(org_id, header, on_wait) if needs_one else None

    async def provide(self, org_id: str, header: Header, on_wait: OnWait) -> Environment:
        build = partial(self._build_for_script, header)
        return await self._provide(org_id, header.as_script(), build, on_wait, bool(header.table))

    async def _provide_for_project(
        self, org_id: str, project: Project, on_wait: OnWait
    ) -> Environment:
        needs, build = project.contents.requirements, partial(self._build_for_project, project)
        wanted = f"{project.name} {needs.uv_arguments} {needs.sha256}"
        return await self._provide(org_id, wanted, build, on_wait, bool(needs.uv_arguments))

    def tidy(self) -> None:
        remove_unused(self._folder, "*/*", _KEPT_SECONDS)

    async def _provide(
        self,
        org_id: str,
        wanted: str,
        build: Callable[[Environment], Awaitable[None]],
        on_wait: OnWait,
        is_slow: bool,
    ) -> Environment:
        """Each organization has its own, since a package's build can change what it installs."""
        wanted = "\n".join([sys.base_prefix, sys.version, wanted])
        name = f"env-{hashlib.sha256(wanted.encode()).hexdigest()[:16]}"
        environment = Environment(self._folder / org_id / name)
        if not environment.is_ready():
            if is_slow:
                await on_wait("its dependencies to be installed")
            async with self._locks.setdefault(environment.folder, asyncio.Lock()):
                if not environment.is_ready():
                    await asyncio.to_thread(remove_tree, environment.folder)
                    make_folder(environment.folder)
                    await build(environment)
                    await asyncio.to_thread(environment.mark_ready)
        os.utime(environment.folder)
        return environment

    async def _build_for_script(self, header: Header, environment: Environment) -> None:
        if not header.table:
            venv.create(environment.prefix, symlinks=True)
            return
        python, folder = await python_for(header.requires_python), environment.folder
        (folder / "script.py").write_text(header.as_script(), encoding="utf-8")
        uv = partial(self._uv, environment, python, header.uv_settings, folder)
        await uv("sync", "--script", "script.py", "--active", "--python", str(python))
        await asyncio.to_thread(own_packages.refuse_copied_folders, environment.site_packages)

    async def _build_for_project(self, project: Project, environment: Environment) -> None:
        needs, copy = project.contents.requirements, environment.folder.resolve() / "project"
        python = await python_for(needs.requires_python)
        await asyncio.to_thread(project.extract, copy)
        try:
            uv = partial(self._uv, environment, python, needs.uv_settings, copy)
            create = ("venv", str(environment.prefix), "--no-project", "--python", str(python))
            if ignored := _IGNORED_SETTING.search(await uv(*create, quiet=False)):
                raise StartFailure("dependencies", f"uv would not honour a setting: {ignored[0]}")
            own_python = ("--python", str(environment.prefix / "bin" / "python"))
            if needs.uv_arguments:
                await uv(*needs.uv_arguments, *own_python)
            site_packages = environment.site_packages
            for package in await asyncio.to_thread(own_packages.find, site_packages, copy):
                if not package.editable:
                    folder = str(package.folder)
                    await uv("pip", "install", "--no-deps", "--editable", folder, *own_python)
            members = project.contents.members
            await asyncio.to_thread(own_packages.point_at_view, site_packages, copy, members)
        finally:
            await asyncio.to_thread(remove_tree, copy)

    async def _uv(
        self,
        environment: Environment,
        python: Path,
        settings: dict[str, Any],
        cwd: Path,
        *arguments: str,
        quiet: bool = True,
    ) -> str:
        """Runs in the sandbox, because installing a source package runs its code."""
        folder, cache = environment.folder, environment.folder.with_name("uv-cache")
        make_folder(cache)
        os.utime(cache)
        operators = [path for name in _UV_READS if (path := Path.home() / name).exists()]
        sandbox, readable = self._sandbox, [python.parents[1], *operators]
        return await run_tool(
            *(sandbox.command(writable=[folder, cache], readable=readable) if sandbox else []),
            *(find_uv_bin(), *arguments, *["--quiet"] * quiet, "--no-python-downloads"),
            *("--cache-dir", str(cache), "--link-mode=copy"),
            env=uv_variables(settings)
            | {"VIRTUAL_ENV": str(environment.prefix), "TMPDIR": str(folder)}
            | {"UV_COMPILE_BYTECODE": "1"},
            cwd=cwd,
        )
