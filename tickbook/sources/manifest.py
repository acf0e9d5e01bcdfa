"""A module's `module.json`: its commands, and which of them are schedulable and incremental."""

import ast
import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeVar

from pydantic import ConfigDict, Field, ValidationError

from tickbook.core.errors import Invalid, TooLarge
from tickbook.core.incremental import Incremental
from tickbook.core.limits import MIB, TEN_YEARS_SECONDS, size_in_words
from tickbook.core.schemas import Schema, check_against, check_schema
from tickbook.core.values import Value

MANIFEST_FILE = "module.json"
HANDLER_FILE = "handlers/handler.py"
FILE_BYTES = 1 * MIB
"""The most that either of those two files may hold."""

_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")

_IGNORED_KEYS = ("cursor_stability", "max_watermark_jump_seconds")
"""Ids are always taken to be stable, and a watermark never passes its run's start."""

_Minutes = Annotated[int, Field(ge=1, le=TEN_YEARS_SECONDS // 60)]
_V = TypeVar("_V", bound=Value)


class Schedulable(Value):
    """The bounds that a command puts on any schedule of it."""

    model_config = ConfigDict(extra="forbid")

    min_interval_minutes: _Minutes | None = None
    max_runtime_minutes: _Minutes | None = None
    concurrency: Literal["skip", "allow"] = "skip"


class ModuleCommand(Value):
    id: Annotated[str, Field(max_length=200, pattern=r"^[A-Za-z_][A-Za-z0-9_.-]*$")]
    input_schema: Schema = Field(default_factory=dict)
    """Always a JSON Schema, even if the manifest has the shorthand."""
    schedulable: Schedulable | None = None
    incremental: Incremental | None = None

    @property
    def function(self) -> str:
        return self.id.replace(".", "_").replace("-", "_")


class Manifest(Value):
    id: Annotated[str, Field(max_length=200, pattern=r"^[A-Za-z0-9@_][A-Za-z0-9@_./-]*$")]
    version: Annotated[str, Field(max_length=64, pattern=r"^[A-Za-z0-9][A-Za-z0-9_.+-]*$")]
    commands: list[ModuleCommand]


def read_manifest(data: bytes, handler_source: bytes | None) -> Manifest:
    """Check a module from its two files. The handler is parsed, never run."""
    written = _read_json(data)
    entries = written.get("commands")
    if not isinstance(entries, list) or not entries:
        raise Invalid("must be a list of at least one command", field="commands")
    commands = [_read_command(entry, f"commands.{index}") for index, entry in enumerate(entries)]
    manifest = _validated(Manifest, written | {"commands": commands}, "")
    _check_handlers(commands, handler_source)
    return manifest


def check_input(command: ModuleCommand, input: dict[str, Any] | None) -> None:
    """Check a schedule's `input`. Parameters that Tickbook fills in have no place in it."""
    input, schema = input or {}, command.input_schema
    injected = command.incremental.injected if command.incremental else []
    for name in injected:
        if name in input:
            fix = "remove it, and set the schedule's position to start somewhere else"
            raise Invalid(f"Tickbook fills this in on every run; {fix}", field=f"input.{name}")
    if schema.get("additionalProperties") is False and "patternProperties" not in schema:
        declared = [name for name in schema.get("properties", {}) if name not in injected]
        for name in sorted(input.keys() - declared):
            takes = ", ".join(declared) or "no input"
            raise Invalid(f"unknown parameter; {command.id} takes {takes}", field=f"input.{name}")
    if required := schema.get("required"):
        schema = schema | {"required": [name for name in required if name not in injected]}
    check_against(schema, input, "input")


def _read_json(data: bytes) -> dict[str, Any]:
    _check_size(data, MANIFEST_FILE)
    try:
        written = json.loads(data, object_pairs_hook=_without_repeats)
        # What Python reads but no database stores: NaN, and halves of surrogate pairs.
        json.dumps(written, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise Invalid(f"not valid JSON: {error}", field=MANIFEST_FILE) from None
    if not isinstance(written, dict):
        raise Invalid("must be an object with id, version and commands", field=MANIFEST_FILE)
    return written


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"the key {key!r} is given twice")
    return found


def _check_size(data: bytes, name: str) -> None:
    if len(data) > FILE_BYTES:
        raise TooLarge(f"larger than the limit of {size_in_words(FILE_BYTES)}", field=name)


def _validated(model: type[_V], data: object, field: str) -> _V:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is the better clue.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        message = fault["msg"]
        if fault["type"] == "extra_forbidden":
            block = Incremental if fault["loc"][0] == "incremental" else Schedulable
            message = f"unknown key; the keys here are {', '.join(block.model_fields)}"
        raise Invalid(
            message, field=".".join([field, *map(str, fault["loc"])]).strip(".")
        ) from None


def _read_command(entry: object, field: str) -> ModuleCommand:
    if not isinstance(entry, dict):
        raise Invalid("must be an object with an id", field=field)
    inputs = _json_schema(entry.get("input_schema"), f"{field}.input_schema")
    check_schema(inputs, f"{field}.input_schema")
    command = _validated(ModuleCommand, _in_own_terms(entry) | {"input_schema": inputs}, field)
    if command.incremental is None:
        return command
    if command.schedulable is None:
        raise Invalid("an incremental command must be schedulable", field=f"{field}.schedulable")
    if command.schedulable.concurrency == "allow":
        reason = "must be skip, since runs of an incremental command share one position"
        raise Invalid(reason, field=f"{field}.schedulable.concurrency")
    outputs = _json_schema(entry.get("output_schema"), f"{field}.output_schema")
    for key, problem in _incremental_faults(command.incremental, inputs, outputs):
        raise Invalid(problem, field=f"{field}.incremental.{key}")
    return command


def _in_own_terms(entry: dict[str, Any]) -> dict[str, Any]:
    """RailCall's manifests may have a switch for `schedulable`, and keys that have no use here."""
    entry = dict(entry)
    if isinstance(switch := entry.get("schedulable"), bool):
        entry["schedulable"] = {} if switch else None
    for name in ("schedulable", "incremental"):
        if isinstance(block := entry.get(name), dict):
            entry[name] = {key: value for key, value in block.items() if key not in _IGNORED_KEYS}
    return entry


def _incremental_faults(
    incremental: Incremental, inputs: Schema, outputs: Schema
) -> Iterator[tuple[str, str]]:
    if incremental.seen_window_seconds < incremental.lookback_seconds:
        yield "seen_window_seconds", "must be at least lookback_seconds, or items would come twice"
    if incremental.seen_param == incremental.since_param:
        yield "seen_param", "must differ from since_param"
    wanted = [
        ("since_param", "input_schema", inputs, "string"),
        ("seen_param", "input_schema", inputs, "array"),
        ("items_field", "output_schema", outputs, "array"),
    ]
    item = _part(_declared(outputs, incremental.items_field), "items")
    if _part(item, "properties"):
        where = f"the items of {incremental.items_field}"
        wanted += [("cursor_field", where, item, ""), ("watermark_from", where, item, "")]
    for key, where, schema, kind in wanted:
        if (name := getattr(incremental, key)) is None:
            continue
        if (declared := _declared(schema, name, dotted=not key.endswith("_param"))) is None:
            yield key, f"{name!r} is not declared in {where}"
        elif kind not in str(declared.get("type", kind)):
            yield key, f"{name!r} must have the type {kind} in {where}"


def _declared(schema: Schema, name: str, *, dotted: bool = True) -> Schema | None:
    """The schema of a property, or of a path like `fields.updated`. None if it is undeclared."""
    properties = _part(schema, "properties")
    if name in properties:
        return _part(properties, name)
    first, dot, rest = name.partition(".")
    if not (dotted and dot and first in properties):
        return None
    inner = _part(properties, first)
    return _declared(inner, rest) if _part(inner, "properties") else {}


def _part(schema: Any, *keys: str) -> Schema:
    for key in keys:
        schema = schema.get(key) if isinstance(schema, dict) else None
    return schema if isinstance(schema, dict) else {}


def _json_schema(written: object, field: str) -> Schema:
    """A JSON Schema as it is, or one made from `{name: type}` or `{name: {type, required}}`."""
    if not isinstance(written, dict | None):
        raise Invalid("must be an object", field=field)
    if not written or _is_json_schema(written):
        return written or {}
    properties, required = {}, []
    for name, entry in written.items():
        entry = {"type": entry} if isinstance(entry, str) else entry
        if not isinstance(entry, dict):
            raise Invalid('must be a type, or like {"type": "string"}', field=f"{field}.{name}")
        properties[name] = entry = dict(entry)
        if isinstance(entry.get("required"), bool) and entry.pop("required"):
            required.append(name)
        if isinstance(kind := entry.get("type"), str):
            entry["type"] = kind.lower()
            if entry["type"] == "any":
                del entry["type"]
            elif entry["type"] not in _TYPES:
                problem = f"unknown type {kind!r}; use one of {', '.join(_TYPES)} or any"
                raise Invalid(problem, field=f"{field}.{name}")
    shape = {"properties": properties, "required": required, "additionalProperties": False}
    return {"type": "object", **shape}


def _is_json_schema(written: Schema) -> bool:
    """The shorthand may have a parameter called `properties`, but that has a type of its own."""
    properties = _part(written, "properties")
    return (
        written.get("type") == "object"
        or any(key.startswith("$") for key in written)
        or (bool(properties) and all(isinstance(entry, dict) for entry in properties.values()))
    )


def _check_handlers(commands: list[ModuleCommand], source: bytes | None) -> None:
    if source is None:
        raise Invalid("the module has no such file", field=HANDLER_FILE)
    _check_size(source, HANDLER_FILE)
    try:
        defined = dict(_top_level_names(ast.parse(source, HANDLER_FILE)))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Invalid(f"not valid Python: {error}", field=HANDLER_FILE) from None
    taken: dict[str, str] = {}
    for index, command in enumerate(commands):
        name, field = command.function, f"commands.{index}.id"
        if name in taken:
            raise Invalid(f"{taken[name]} already has the handler {name}", field=field)
        taken[name] = command.id
        if not defined.get(name, "*" in defined):
            problem = f"{command.id} needs the handler `def {name}(inputs, context)`"
            raise Invalid(f"{problem} in {HANDLER_FILE}", field=field)


def _top_level_names(node: ast.AST) -> Iterator[tuple[str, bool]]:
    """Each name that a file binds, and whether it may be something that takes two arguments."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield child.name, bool(child.decorator_list) or _takes_two(child.args)
        elif isinstance(child, ast.alias):
            yield child.asname or child.name, True
        elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id, True
        elif not isinstance(child, ast.ClassDef):
            yield from _top_level_names(child)


def _takes_two(arguments: ast.arguments) -> bool:
    count = len(arguments.posonlyargs) + len(arguments.args)
    return count - len(arguments.defaults) <= 2 and (count >= 2 or arguments.vararg is not None)
