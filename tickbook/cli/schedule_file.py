"""The YAML that `apply` reads and `export` writes.

A value's field decides its type, and not its looks. So `no`, `09:00`, `010` and `2026-01-31` stay
as they were typed, where a stock YAML reader would make a boolean, numbers and a date of them.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from tickbook.cli.options import read_file
from tickbook.cli.output import Json
from tickbook.cli.uploads import LocalScript, script_named
from tickbook.core.errors import Invalid, TickbookError, TooLarge
from tickbook.core.limits import INPUT_DEPTH, MIB, size_in_words
from tickbook.core.quoting import brief

_DEEPEST = INPUT_DEPTH + 4
_EXPANDED_BYTES = 8 * MIB
_BYTES_A_VALUE = 8
_INLINE_SCRIPT = "job.sh"

_NULLS = ("", "~", "null", "Null", "NULL")
_WORDS = {"true": True, "false": False}
_SWITCH_WORDS = _WORDS | {"yes": True, "no": False, "on": True, "off": False}
_SWITCHES = ("paused", "skip_if_running", "auto_recover", "ignore_paused")
_LISTS_OF_WORDS = ("after", "notify", "dependencies")
_KEYS = ("project", "modules", "pools", "workflows", "schedules")
_COUNT = re.compile(r".*_seconds|.*_micros|retries|pause_after_failures")
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class Listed:
    line: int
    body: Json
    """The request's body, with a `LocalScript` in place of the URI of each local script."""


@dataclass(frozen=True)
class ProjectFolder:
    name: str
    root: Path


@dataclass(frozen=True)
class ScheduleFile:
    schedules: list[Listed]
    workflows: list[Listed]
    project: ProjectFolder | None
    modules: list[Path]
    pools: Json


def load(file: Path) -> ScheduleFile:
    content = read_file(file)
    try:
        return read_schedule_file(content, file.parent)
    except TickbookError as error:
        raise Invalid(f"{file}: {error}") from None


def read_schedule_file(content: bytes, folder: Path) -> ScheduleFile:
    """The paths in it are relative to `folder`."""
    root, reader = _compose(content), _Reader(folder)
    top = dict(reader.pairs(root)) if isinstance(root, MappingNode) else {}
    for key, node in top.items():
        if key not in _KEYS and not key.startswith("x-"):
            raise _fault(node, f"unknown key {brief(key)}; the file's keys are {', '.join(_KEYS)}")
    if not isinstance(top.get("schedules"), SequenceNode):
        raise Invalid("the file must have `schedules:` and under it a list, each item after a `-`")
    top = {key: node for key, node in top.items() if not _is_null(node)}
    return ScheduleFile(
        schedules=reader.listed(top["schedules"], "schedules"),
        workflows=reader.listed(top["workflows"], "workflows") if "workflows" in top else [],
        project=reader.project(top["project"]) if "project" in top else None,
        modules=reader.modules(top["modules"]) if "modules" in top else [],
        pools=reader.pools(top["pools"]) if "pools" in top else {},
    )


def write_schedule_file(document: Json) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


def _compose(content: bytes) -> Node | None:
    try:
        # Building the tree is recursive, so the depth is checked on the parser's events first.
        depth = 0
        for event in yaml.parse(content, yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEEPEST:
                raise _fault(event, f"past the limit of {INPUT_DEPTH} levels deep")
            if tag := getattr(event, "tag", None):
                raise _fault(event, f"the tag {brief(tag)} is not read; put text in quotes")
        root: Node | None = yaml.compose(content, yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        raise Invalid(_explained(error, content)) from None
    except yaml.YAMLError as error:
        cause = str(error).partition("\n")[0]
        raise Invalid(f"not UTF-8 text ({cause}); save the file as UTF-8") from None
    return root


def _explained(error: yaml.MarkedYAMLError, content: bytes) -> str:
    number = error.problem_mark.line if error.problem_mark else 0
    line = b"".join(content.splitlines()[number : number + 1])
    cause = ", ".join(filter(None, [error.context, error.problem]))
    if re.match(rb" *\t", line):
        cause = "indented with a tab; YAML takes only spaces"
    elif re.search(rb"(cron|interval):\s+[*@]", line):
        cause = 'a value that begins with * or @ needs quotes, like cron: "*/5 * * * *"'
    elif line.startswith(b"```"):
        cause = "a Markdown fence; take out the lines with backticks"
    elif pasted := re.search(rb"(?m)(^ *|[:-])\xc2\xa0", content):
        number = content.count(b"\n", 0, pasted.end())
        cause = "a no-break space, as in text copied from a web page; type a plain one"
    return f"line {number + 1}: {cause}"


class _Reader:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._room = _EXPANDED_BYTES

    def project(self, node: Node) -> ProjectFolder:
        given = self._value(node, 0, typed=False)
        match {"root": "."} | given if isinstance(given, dict) else {"name": given, "root": "."}:
            case {"name": str(name), "root": str(root), **others} if not others:
                return ProjectFolder(name, self._folder / root)
        raise _fault(node, "`project` has a name and a root, like {name: acme, root: .}")

    def modules(self, node: Node) -> list[Path]:
        given = self._value(node, 0, typed=False)
        paths = given if isinstance(given, list) else [given]
        if not all(isinstance(path, str) for path in paths):
            raise _fault(node, "`modules` is a list of folders, like [connectors/shop]")
        return [self._folder / path for path in paths]

    def pools(self, node: Node) -> Json:
        if not isinstance(node, MappingNode):
            raise _fault(node, "`pools` gives each pool's size, like {warehouse: 1}")
        return dict(self._value(node, 0, typed=True))

    def listed(self, node: Node, key: str) -> list[Listed]:
        if not isinstance(node, SequenceNode):
            raise _fault(node, f"`{key}:` must have a list under it, each item after a `-`")
        return [Listed(item.start_mark.line + 1, self._item(item, key)) for item in node.value]

    def _item(self, node: Node, key: str) -> Json:
        if not isinstance(node, MappingNode):
            raise _fault(
                node, f"a {key.removesuffix('s')} is a set of fields, like `- name: nightly`"
            )
        body = self._fields(node)
        try:
            self._place_scripts(body)
        except TickbookError as error:
            raise _fault(node, str(error)) from None
        return body

    def _fields(self, node: MappingNode) -> Json:
        body: Json = {}
        for key, value in self.pairs(node):
            name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()
            if name in body:
                raise _fault(value, f"{name} is given twice")
            body[name] = self._field(name, value)
        return {name: value for name, value in body.items() if value is not None}

    def pairs(self, node: MappingNode, depth: int = 0) -> Iterator[tuple[str, Node]]:
        """A mapping's own keys, and then those that `<<` brings in."""
        seen: set[str] = set()
        merged: list[Node] = []
        for key, value in node.value:
            self._spend(key, depth)
            if not isinstance(key, ScalarNode):
                raise _fault(key, "a key must be text; put a value with {{ }} in quotes")
            if key.value in seen:
                raise _fault(key, f"{brief(key.value)} is given twice")
            seen.add(key.value)
            if key.value == "<<" and not key.style:
                merged = value.value if isinstance(value, SequenceNode) else [value]
            else:
                yield key.value, value
        for other in merged:
            self._spend(other, depth)
            if not isinstance(other, MappingNode):
                raise _fault(other, "`<<` takes a set of fields")
            for name, value in self.pairs(other, depth + 1):
                if name not in seen:
                    seen.add(name)
                    yield name, value

    def _field(self, name: str, node: Node) -> Any:
        if name == "after" and not isinstance(node, ScalarNode):
            listed = node.value if isinstance(node, SequenceNode) else [node]
            return [self._upstream(each) for each in listed]
        if not isinstance(node, ScalarNode):
            return self._value(node, 0, typed=name in ("input", "input_schema"))
        self._spend(node, 0)
        text: str = node.value
        if _is_null(node) and name != "name":
            return None
        if name in _SWITCHES:
            return _SWITCH_WORDS.get(text.lower(), text)
        if _COUNT.fullmatch(name) and re.fullmatch(r"[0-9]{1,20}(_[0-9]{3}){0,6}", text):
            return int(text)
        return [text] if name in _LISTS_OF_WORDS else text

    def _upstream(self, node: Node) -> Any:
        self._spend(node, 0)
        if isinstance(node, ScalarNode):
            return node.value
        if isinstance(node, MappingNode) and all(
            isinstance(v, ScalarNode) for _, v in self.pairs(node)
        ):
            return self._fields(node)
        raise _fault(node, "`after` lists names, or items like {schedule: a, lookback_seconds: 60}")

    def _value(self, node: Node, depth: int, *, typed: bool) -> Any:
        self._spend(node, depth)
        if isinstance(node, MappingNode):
            pairs = ((k, v) for k, v in self.pairs(node, depth) if typed or not _is_null(v))
            return {key: self._value(value, depth + 1, typed=typed) for key, value in pairs}
        if isinstance(node, SequenceNode):
            return [self._value(item, depth + 1, typed=typed) for item in node.value]
        is_plain = isinstance(node, ScalarNode) and not node.style
        return _as_json(node.value) if typed and is_plain else node.value

    def _spend(self, node: Node, depth: int) -> None:
        self._room -= _BYTES_A_VALUE + (len(node.value) if isinstance(node, ScalarNode) else 0)
        if self._room < 0:
            limit = size_in_words(_EXPANDED_BYTES)
            raise TooLarge(f"with its aliases written out, the file is past the limit of {limit}")
        if depth > _DEEPEST:
            raise _fault(node, f"aliases take it past the limit of {INPUT_DEPTH} levels deep")

    def _place_scripts(self, body: Json) -> None:
        definition = body.get("definition", {})
        if not isinstance(definition, dict):
            raise Invalid(
                "must have `uri`, `run` or `command`; for a file, use `script`", field="definition"
            )
        if script := self._script(body):
            if definition.keys() & {"uri", "run", "command"}:
                raise Invalid("give either `script` or a definition's `uri`, `run` or `command`")
            body["definition"] = definition | {"uri": script}
        deliver = definition.get("deliver")
        if isinstance(deliver, dict) and "uri" not in deliver and (script := self._script(deliver)):
            deliver["uri"] = script

    def _script(self, holder: Json) -> str | LocalScript | None:
        match holder.pop("script", None), holder.pop("script_text", None):
            case None, None:
                return None
            case str(path), None:
                return script_named(path, self._folder)
            case None, str(text):
                return LocalScript(_INLINE_SCRIPT, text.encode())
        raise Invalid("give either `script`, a path, or `script_text`, a shell script")


def _is_null(node: Node) -> bool:
    return isinstance(node, ScalarNode) and not node.style and node.value in _NULLS


def _as_json(text: str) -> Any:
    """In `input`, an unquoted value is text unless JSON would read it as something else."""
    if text in _NULLS:
        return None
    if _JSON_NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return json.loads(text)
    return _WORDS.get(text.lower(), text)


def _fault(place: Node | yaml.Event, message: str) -> Invalid:
    return Invalid(f"line {place.start_mark.line + 1 if place.start_mark else 1}: {message}")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_text(self, text: str) -> ScalarNode:
        style = None
        if re.search(r"[\x85\u2028\u2029]", text) or not isinstance(_as_json(text), str):
            style = '"'
        elif "\n" in text:
            style = "|"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
