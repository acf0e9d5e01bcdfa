"""Python environments for scripts, apart from the service's own, and cached by requirements."""

import asyncio
import hashlib
import os
import platform
import re
import sys
import tomllib
import venv
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from uv import find_uv_bin

from tickbook.core.limits import MIB
from tickbook.executors.local.folders import remove_tree, remove_unused
from tickbook.executors.local.inherited import inherited_environment
from tickbook.executors.local.sandbox import Sandbox
from tickbook.runner.failure import StartFailure

_OPENING = re.compile(r"^# /// script[ \t]*\n", re.MULTILINE)
_BLOCK = re.compile(r"((?:#(?: .*)?\n)*)# ///[ \t]*$", re.MULTILINE)
_KEPT_SECONDS = 60 * 86400


def declared_requirements(script: Path) -> list[str]:
    """The dependencies in a script's PEP 723 header."""
    with script.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MIB)
    # In two steps, since one search would take quadratic time over openings that never close.
    opening = _OPENING.search(text)
    header = _BLOCK.match(text, opening.end()) if opening else None
    if header is None:
        return []
    try:
        metadata = tomllib.loads("\n".join(line[2:] for line in header[1].split("\n")))
        wanted = SpecifierSet(metadata.get("requires-python", ""))
        declared = metadata.get("dependencies", [])
        if not isinstance(declared, list):
            raise TypeError("dependencies must be a list")
        requirements = [str(Requirement(line)) for line in declared]
    except (ValueError, TypeError) as error:
        raise StartFailure("dependencies", f"the script's PEP 723 header: {error}") from None
    if not wanted.contains(version := platform.python_version(), prereleases=True):
        raise StartFailure("dependencies", f"it needs Python {wanted}; the worker has {version}")
    return requirements


class Environments:
    def __init__(self, folder: Path, sandbox: Sandbox | None) -> None:
        self._folder = folder
        self._sandbox = sandbox
        self._turns: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    def place_of(self, org_id: str, requirements: Sequence[str]) -> Path:
        """Each organization has its own, since a package's build can change what it installs."""
        wanted = "\n".join([sys.base_prefix, sys.version, *sorted(set(requirements))])
        return self._folder / org_id / f"env-{hashlib.sha256(wanted.encode()).hexdigest()[:16]}"

    def is_ready(self, org_id: str, requirements: Sequence[str]) -> bool:
        return (self.place_of(org_id, requirements) / "ready").exists()

    async def provide(self, org_id: str, requirements: Sequence[str]) -> Path:
        place = self.place_of(org_id, requirements)
        async with self._turns[place]:
            if not self.is_ready(org_id, requirements):
                await asyncio.to_thread(remove_tree, place)
                venv.create(place, symlinks=True)
                if requirements:
                    await self._install(place, requirements)
                (place / "ready").mkdir(exist_ok=True)
        os.utime(place)
        return place

    def tidy(self) -> None:
        remove_unused(self._folder, "*/*", _KEPT_SECONDS)

    async def _install(self, place: Path, requirements: Sequence[str]) -> None:
        """In the sandbox, because installing a source package runs its code."""
        cache = place.parent / "uv-cache"
        cache.mkdir(exist_ok=True)
        os.utime(cache)
        operator = {n: v for n, v in os.environ.items() if n.startswith("UV_") or n == "HOME"}
        process = await asyncio.create_subprocess_exec(
            *(self._sandbox.command(writable=[place, cache], readable=[]) if self._sandbox else []),
            *(find_uv_bin(), "pip", "install", "--quiet", "--compile-bytecode", "--link-mode=copy"),
            *("--python", str(place), "--cache-dir", str(cache), "--", *requirements),
            env=inherited_environment() | operator,
            cwd=place,
            stdin=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
        )
        try:
            _, complaint = await process.communicate()
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode:
            raise StartFailure("dependencies", complaint.decode(errors="replace"))
