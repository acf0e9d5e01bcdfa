"""Python environments for scripts. uv builds one for each distinct header."""

import asyncio
import hashlib
import json
import os
import platform
import sys
import venv
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from packaging.specifiers import SpecifierSet
from uv import find_uv_bin

from tickbook.executors.local.inherited import inherited_environment
from tickbook.executors.local.sandbox.policy import Sandbox
from tickbook.files import make_folder, remove_tree, remove_unused
from tickbook.runner.failure import StartFailure
from tickbook.runner.spec import OnWait
from tickbook.sources.header import Header
from tickbook.stack.tools import Tool

_KEPT_SECONDS = 60 * 86400
_UV_READS = (".config/uv", ".netrc", ".gitconfig")
"""Where an operator keeps the addresses and credentials of private indexes."""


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

    async def provide(self, org_id: str, header: Header, on_wait: OnWait) -> Environment:
        """Each organization has its own, since a package's build can change what it installs."""
        wanted = "\n".join([sys.base_prefix, sys.version, header.as_script()])
        name = f"env-{hashlib.sha256(wanted.encode()).hexdigest()[:16]}"
        environment = Environment(self._folder / org_id / name)
        if not environment.is_ready():
            if header.table:
                await on_wait("its dependencies to be installed")
            async with self._locks.setdefault(environment.folder, asyncio.Lock()):
                if not environment.is_ready():
                    await self._build(environment, header)
        os.utime(environment.folder)
        return environment

    def tidy(self) -> None:
        remove_unused(self._folder, "*/*", _KEPT_SECONDS)

    async def _build(self, environment: Environment, header: Header) -> None:
        await asyncio.to_thread(remove_tree, environment.folder)
        make_folder(environment.folder)
        if header.table:
            await self._sync(environment, header, await _python_for(header.requires_python))
        else:
            venv.create(environment.prefix, symlinks=True)
        await asyncio.to_thread(environment.mark_ready)

    async def _sync(self, environment: Environment, header: Header, python: Path) -> None:
        """Runs in the sandbox, because installing a source package runs its code."""
        folder, cache = environment.folder, environment.folder.with_name("uv-cache")
        make_folder(cache)
        os.utime(cache)
        (folder / "script.py").write_text(header.as_script(), encoding="utf-8")
        settings = [path for name in _UV_READS if (path := Path.home() / name).exists()]
        sandbox, readable = self._sandbox, [python.parents[1], *settings]
        await _run(
            *(sandbox.command(writable=[folder, cache], readable=readable) if sandbox else []),
            *(find_uv_bin(), "sync", "--script", "script.py", "--active", "--quiet"),
            *("--python", str(python), "--no-python-downloads", "--cache-dir", str(cache)),
            *("--compile-bytecode", "--link-mode=copy"),
            env=_uv_variables(header)
            | {"VIRTUAL_ENV": str(environment.prefix), "TMPDIR": str(folder)},
            cwd=folder,
        )


def _uv_variables(header: Header) -> dict[str, str]:
    """The worker's `UV_*` variables, except those that would override the header.

    uv prefers a variable, so a worker's mirror of PyPI would replace a script's private index.
    """
    settings = header.uv_settings
    overriding = {f"UV_{key.upper().replace('-', '_')}" for key in settings if key != "index"}
    indexes = listed if isinstance(listed := settings.get("index"), list) else []
    if "index-url" in settings or any(isinstance(i, dict) and i.get("default") for i in indexes):
        overriding |= {"UV_DEFAULT_INDEX", "UV_INDEX_URL"}
    return inherited_environment() | {
        name: value
        for name, value in os.environ.items()
        if name == "HOME" or (name.startswith("UV_") and name not in overriding)
    }


async def _python_for(wanted: SpecifierSet) -> Path:
    if wanted.contains(platform.python_version(), prereleases=True):
        return Path(sys.base_prefix, "bin", "python{}.{}".format(*sys.version_info))
    tool = Tool("python", nearest_python(wanted))
    python = tool.prefix / "bin" / "python"
    if not (tool.marker.exists() and python.exists()):
        tool.marker.unlink(missing_ok=True)
        await _run(*tool.install_command, about=f"cannot install Python {wanted}: ")
    return python


def nearest_python(wanted: SpecifierSet) -> str:
    """The allowed version that is nearest to the worker's, so that scripts share few Pythons."""
    for minor in sorted(range(8, 30), key=lambda n: (abs(n - sys.version_info.minor), -n)):
        if wanted.contains(f"3.{minor}.99"):
            return f"3.{minor}"
        if allowed := list(wanted.filter(f"3.{minor}.{patch}" for patch in range(99))):
            return allowed[-1]
    raise StartFailure("dependencies", f"no Python from 3.8 on meets `requires-python` {wanted}")


async def _run(
    *argv: str, env: dict[str, str] | None = None, cwd: Path | None = None, about: str = ""
) -> None:
    process = await asyncio.create_subprocess_exec(
        *argv, env=env, cwd=cwd, stdin=asyncio.subprocess.DEVNULL, stderr=asyncio.subprocess.PIPE
    )
    try:
        _, complaint = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise StartFailure("dependencies", about + complaint.decode(errors="replace"))
