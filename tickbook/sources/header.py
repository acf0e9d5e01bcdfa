"""Finds the PEP 723 header of a Python script. What the header means is left to uv."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w
from packaging.specifiers import SpecifierSet

from tickbook.runner.failure import StartFailure

_OPENED = re.compile(r"^# /// script[ \t]*\n((?:#(?: .*)?(?:\n|\Z))*)", re.MULTILINE)
_CLOSED = re.compile(r"(.*)^# ///[ \t]*$", re.MULTILINE | re.DOTALL)


def uv_settings_in(table: dict[str, Any]) -> dict[str, Any]:
    tool = table.get("tool")
    settings = tool.get("uv") if isinstance(tool, dict) else None
    return settings if isinstance(settings, dict) else {}


@dataclass(frozen=True)
class Header:
    table: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, script: Path) -> "Header":
        text = script.read_text(encoding="utf-8-sig", errors="replace")
        blocks = [_CLOSED.match(comments) for comments in _OPENED.findall(text)]
        if not blocks:
            return cls()
        try:
            if blocks[0] is None:
                raise ValueError("it has no closing `# ///` line")
            if any(blocks[1:]) or _OPENED.search(blocks[0][1]):
                raise ValueError("there is more than one `script` block")
            table = tomllib.loads("\n".join(line[2:] for line in blocks[0][1].split("\n")))
            listed = table.get("dependencies", [])
            if not (isinstance(listed, list) and all(isinstance(each, str) for each in listed)):
                raise ValueError("`dependencies` must be a list of strings")
            SpecifierSet(str(table.get("requires-python", "")))
        except (ValueError, RecursionError) as error:
            raise StartFailure("dependencies", f"the script's PEP 723 header: {error}") from None
        return cls(table)

    @property
    def dependencies(self) -> list[str]:
        return list(self.table.get("dependencies", []))

    @property
    def requires_python(self) -> SpecifierSet:
        return SpecifierSet(str(self.table.get("requires-python", "")))

    @property
    def uv_settings(self) -> dict[str, Any]:
        return uv_settings_in(self.table)

    def with_dependencies(self, more: Sequence[str]) -> "Header":
        if not (more or self.table):
            return self
        return Header(self.table | {"dependencies": sorted({*self.dependencies, *more})})

    def as_script(self) -> str:
        """A script that has only this header."""
        lines = tomli_w.dumps(self.table).split("\n") if self.table else []
        return "".join(f"# {line}\n" for line in ("/// script", *lines, "///"))


def overriding_variables(settings: dict[str, Any]) -> set[str]:
    """The variables that uv must not see if it is to honour these `[tool.uv]` settings.

    uv prefers a variable, so a machine's mirror of PyPI would replace a script's private index.
    """
    overriding = {f"UV_{key.upper().replace('-', '_')}" for key in settings if key != "index"}
    indexes = listed if isinstance(listed := settings.get("index"), list) else []
    if "index-url" in settings or any(isinstance(i, dict) and i.get("default") for i in indexes):
        overriding |= {"UV_DEFAULT_INDEX", "UV_INDEX_URL"}
    return overriding
