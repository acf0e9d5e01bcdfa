"""Works out from a project's files which environment it needs, and how uv builds that."""

import hashlib
import posixpath
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from tickbook.core.errors import Invalid
from tickbook.sources.bundle import Members
from tickbook.sources.header import uv_settings_in

_SHAPES_AN_ENVIRONMENT = re.compile(
    r"(.*/)?(pyproject\.toml|uv\.toml|setup\.cfg|.*\.whl)|uv\.lock|\.python-version"
)
_INCLUDE = re.compile(r"^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)", re.MULTILINE)
_SYNC = ["sync", "--active", "--all-packages", "--no-dev"]

Read = Callable[[str], bytes]


@dataclass(frozen=True)
class Requirements:
    uv_arguments: list[str]
    """To run in the project's root, with a virtual environment active. Empty if it needs none."""
    requires_python: SpecifierSet
    uv_settings: dict[str, Any]
    sha256: str
    """Of the files that decide the environment. A change of code leaves it as it is."""

    @property
    def is_locked(self) -> bool:
        return "--frozen" in self.uv_arguments

    @classmethod
    def of(cls, members: Members, read: Read) -> "Requirements":
        """`read` gives the content of a member that is a file."""

        def text(path: str) -> str:
            found = _followed(members, path) in members
            return read(_followed(members, path)).decode("utf-8-sig", "replace") if found else ""

        pyproject, lock = (_table(name, text(name)) for name in ("pyproject.toml", "uv.lock"))
        settings = _table("uv.toml", text("uv.toml")) or uv_settings_in(pyproject)
        lists: set[str] = set()
        if "uv.lock" in members:
            if not pyproject:
                raise Invalid("uv.lock needs the pyproject.toml that it was made from")
            _check_sources_are_inside(lock)
            arguments = [*_SYNC, "--frozen"]
        elif "project" in pyproject or "workspace" in uv_settings_in(pyproject):
            arguments = _SYNC
        elif "requirements.txt" in members:
            arguments, lists = ["pip", "install", "-r", "requirements.txt"], _included(text)
        elif "build-system" in pyproject or "setup.py" in members:
            arguments = ["pip", "install", "--editable", "."]
        else:
            arguments = []
        texts = map(text, ("pyproject.toml", "uv.lock", *lists))
        named = lists | {posixpath.normpath(n) for t in texts for n in _files_named_in(t)}
        deciding = [
            (path, member.version)
            for path in sorted(members)
            if (path in named or _shapes_an_environment(path, members))
            and (member := members.get(_followed(members, path)))
        ]
        digest = hashlib.sha256(repr(deciding).encode()).hexdigest()
        python = _python(lock or pyproject.get("project"), text(".python-version"))
        return cls(arguments, python, settings, digest)


def _followed(members: Members, path: str) -> str:
    link = members[path].link if path in members else None
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), link)) if link else path


def _shapes_an_environment(path: str, members: Members) -> bool:
    if posixpath.basename(path) == "setup.py":  # Inside a package, it is ordinary code.
        return path.removesuffix("setup.py") + "__init__.py" not in members
    return bool(_SHAPES_AN_ENVIRONMENT.fullmatch(path))


def _files_named_in(text: str) -> list[str]:
    """Source archives, and the lists from which a build backend may read dependencies."""
    words = re.split(r"[\s\"'=@]+", text)
    return [word for word in words if word.endswith((".tar.gz", ".zip", ".txt", ".in"))]


def _included(text: Callable[[str], str]) -> set[str]:
    """requirements.txt, and every list that it takes in."""
    found, waiting = set(), ["requirements.txt"]
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            folder, names = posixpath.dirname(path), _INCLUDE.findall(text(path))
            waiting += [posixpath.normpath(posixpath.join(folder, name)) for name in names]
    return found


def _table(name: str, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"{name} is not valid TOML: {error}") from None


def _check_sources_are_inside(lock: dict[str, Any]) -> None:
    try:
        places = [
            (package["name"], posixpath.normpath(place))
            for package in lock.get("package", [])
            for kind, place in package.get("source", {}).items()
            if kind in ("path", "directory", "editable", "virtual")
        ]
    except (TypeError, KeyError, AttributeError):
        raise Invalid("uv.lock is not as uv writes it; run `uv lock`") from None
    for name, place in places:
        if place.partition("/")[0] in ("", ".."):
            raise Invalid(
                f"uv.lock takes {name} from {place}, which is outside the project or is an "
                "absolute path; use a relative path inside the project's root"
            )


def _python(table: object, version_file: str) -> SpecifierSet:
    wanted = str(table.get("requires-python", "")) if isinstance(table, dict) else ""
    if pinned := re.search(r"^(?:c?python-?@?)?(3\.\d+(\.\d+)?)\s*$", version_file, re.MULTILINE):
        wanted += f",=={pinned[1]}.*"
    try:
        return SpecifierSet(wanted)
    except InvalidSpecifier as error:
        raise Invalid(f"the project's `requires-python`: {error}") from None
