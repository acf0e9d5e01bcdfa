"""What running uv takes: its variables, and a Python of the wanted version."""

import asyncio
import os
import platform
import sys
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from tickbook.executors.local.inherited import inherited_environment
from tickbook.runner.failure import StartFailure
from tickbook.sources.header import overriding_variables
from tickbook.stack.tools import Tool


def uv_variables(settings: dict[str, Any]) -> dict[str, str]:
    """The worker's `UV_*` variables, except those that would override these settings."""
    overriding = overriding_variables(settings)
    return inherited_environment() | {
        name: value
        for name, value in os.environ.items()
        if name == "HOME" or (name.startswith("UV_") and name not in overriding)
    }


async def python_for(wanted: SpecifierSet) -> Path:
    if wanted.contains(platform.python_version(), prereleases=True):
        return Path(sys.base_prefix, "bin", "python{}.{}".format(*sys.version_info))
    tool = Tool("python", nearest_python(wanted))
    python = tool.prefix / "bin" / "python"
    if not (tool.marker.exists() and python.exists()):
        tool.marker.unlink(missing_ok=True)
        await run_tool(*tool.install_command, about=f"cannot install Python {wanted}: ")
    return python


def nearest_python(wanted: SpecifierSet) -> str:
    """The allowed version that is nearest to the worker's, so that scripts share few Pythons."""
    for minor in sorted(range(8, 30), key=lambda n: (abs(n - sys.version_info.minor), -n)):
        if wanted.contains(f"3.{minor}.99"):
            return f"3.{minor}"
        if allowed := list(wanted.filter(f"3.{minor}.{patch}" for patch in range(99))):
            return allowed[-1]
    raise StartFailure("dependencies", f"no Python from 3.8 on meets `requires-python` {wanted}")


async def run_tool(
    *argv: str, env: dict[str, str] | None = None, cwd: Path | None = None, about: str = ""
) -> str:
    """Returns what it wrote to standard error."""
    process = await asyncio.create_subprocess_exec(
        *argv, env=env, cwd=cwd, stdin=asyncio.subprocess.DEVNULL, stderr=asyncio.subprocess.PIPE
    )
    try:
        _, complaint = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    said = complaint.decode(errors="replace")
    if process.returncode:
        raise StartFailure("dependencies", about + _both_ends(said))
    return said


def _both_ends(text: str) -> str:
    """A run's reason is short. uv names the package first, and a failed build's cause last."""
    text = " ".join(text.partition("\nhint:")[0].split())
    return text if len(text) <= 450 else f"{text[:200]} ... {text[-245:]}"
