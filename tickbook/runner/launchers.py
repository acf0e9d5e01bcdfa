"""Puts a script in its box, and gives the command that runs it."""

import hashlib
import re
import shutil
from codecs import BOM_UTF8
from pathlib import Path

from tickbook.core.recipe import Script
from tickbook.sources.scripts import Cached

_PYTHON = ("python", "python3")


def place_script(cached: Cached, target: Path) -> str:
    """Copy it, so that no run can change the cache. Returns the digest of the bytes that run."""
    shutil.copyfile(cached.path, target)
    first = _first_line(target) if target.suffix == ".sh" else b""
    if not (first.startswith(BOM_UTF8) or first.endswith(b"\r\n")):
        return cached.sha256
    # Saved on Windows: a shell would take each carriage return as part of a word.
    text = target.read_bytes().removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")
    target.write_bytes(text)
    return hashlib.sha256(text).hexdigest()


def needs_python(launcher: list[str], ending: str) -> bool:
    return ending in (".py", ".pyz") or any(word in _PYTHON for word in launcher[:1])


def command_for(script: Script, file: Path, launcher: list[str]) -> list[str]:
    """`python` is found in the script's environment, which leads its PATH."""
    launcher = launcher or _usual_launcher(file)
    if Path(launcher[0]).name == "java":
        jar = ["-cp", str(file), script.main_class] if script.main_class else ["-jar", str(file)]
        return [*launcher, *jar, *script.args]
    main_class = ["--class", script.main_class] if script.main_class else []
    return [*launcher, *main_class, str(file), *script.args]


def virtual_environment_named_by(script: Path) -> str | None:
    """The folder of a Python in the `#!` line, unless that is one of the system's."""
    found = re.match(r"#!\s*(\S+)/bin/python", _first_line(script).decode("utf-8-sig", "replace"))
    return found[1] if found and found[1] not in ("/usr", "/usr/local") else None


def _usual_launcher(file: Path) -> list[str]:
    if file.suffix != ".sh":
        return ["java" if file.suffix == ".jar" else "python"]
    first = _first_line(file).decode(errors="replace")
    interpreter = first[2:].strip().split(maxsplit=1) if first.startswith("#!") else []
    return interpreter or ["/bin/sh"]


def _first_line(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.readline(4096)
