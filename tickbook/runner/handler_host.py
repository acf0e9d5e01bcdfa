"""Calls a module's handler: `python handler_host.py MODULE_DIR FUNCTION`.

It runs in the scripts' own environment, so it uses the standard library alone. What only some
handlers need is imported on demand, since every run waits for these imports.
"""

from __future__ import annotations

import builtins
import json
import math
import os
import sys
from collections.abc import Coroutine, Iterator
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

UNREADABLE_OUTPUT = 65
"""The exit status when the handler finished, but what it returned cannot be used."""
UNREADABLE_KEY = "unreadable_output"
"""With that status, the output file holds the reason under this key."""
FILES = (Path(__file__), Path(__file__).with_name("railcall.py"))
"""The host's own files, which must lie side by side."""
_DEEPEST_SEARCH = 128


class Context(dict[str, object]):
    """`context.run_id` and `context["run_id"]` are the same."""

    def __getattr__(self, name: str) -> object:
        if name not in self:
            raise AttributeError(f"no {name!r} here; there is {', '.join(self)}")
        return self[name]


def main(module_folder: str, function: str) -> int:
    output_file = Path(os.environ["TICKBOOK_OUTPUT_FILE"]).absolute()
    inputs = _read_object("TICKBOOK_INPUT_FILE")
    context = _context(Path.cwd())

    module = Path(module_folder).resolve()
    others = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]
    sys.path[:] = [str(module / "handlers"), str(module), *others]
    sys.dont_write_bytecode = True

    result = getattr(_import_handler(context), function)(inputs, context)
    if isinstance(result, Coroutine):
        import asyncio

        result = asyncio.run(result)
    if isinstance(result, tuple) and len(result) == 2 and result[1] is None:
        result = result[0]
    if not isinstance(result, dict):
        # A secret that was cut short could not be masked, so a long value is not shown at all.
        shown = text if len(text := repr(result)) <= 200 else f"a {type(result).__name__}"
        return _unreadable(output_file, f"{function} must return a dict, but returned {shown}")
    try:
        output_file.write_text(_to_json(result))
    except (TypeError, ValueError, RecursionError) as error:
        fault = next(_unwritable(result, ""), error)
        return _unreadable(output_file, f"what {function} returned cannot be JSON: {fault}")
    return 0


def _import_handler(context: Context) -> ModuleType:
    """Give it RailCall's helpers before its first line runs, since it may read them there."""
    railcall = _execute(spec_from_file_location("_tickbook_railcall", FILES[1]))
    given = {"__rc_helpers__": railcall.helpers(context.workspace, context.connections)}
    vars(builtins).update(given)  # For the module's other files.
    return _execute(find_spec("handlers.handler"), **given)


def _execute(spec: ModuleSpec | None, **given: object) -> ModuleType:
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    vars(module).update(given)
    spec.loader.exec_module(module)
    return module


def _context(workspace: Path) -> Context:
    def save(name: str, content: object) -> Path:
        """Write text, bytes or a JSON value to a file in the workspace."""
        path = (workspace / name).resolve()
        if not path.is_relative_to(workspace):
            raise ValueError(f"{name!r} is outside the workspace")
        content = content if isinstance(content, str | bytes) else _to_json(content)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    start, end = os.environ.get("WBC_WINDOW_START"), os.environ.get("WBC_WINDOW_END")
    return Context(
        run_id=os.environ.get("WBC_TASK_RUN_ID"),
        window=Context(start=start, end=end),
        window_start=start,
        window_end=end,
        connections=_read_object("TICKBOOK_CONNECTIONS_FILE"),
        workspace=workspace,
        save=save,
    )


def _read_object(variable: str) -> object:
    return json.loads(Path(os.environ[variable]).read_bytes()) or {}


def _to_json(value: object) -> str:
    return json.dumps(value, allow_nan=False, default=_as_text, separators=(",", ":"))


def _as_text(value: object) -> str:
    from datetime import date, time

    if isinstance(value, date | time):
        return value.isoformat()

    from decimal import Decimal
    from uuid import UUID

    if isinstance(value, Decimal | UUID | Path):
        return str(value)
    raise TypeError(f"it holds a value of the type {type(value).__name__}")


def _unwritable(value: object, path: str, depth: int = 0) -> Iterator[str]:
    """Where the values are that JSON cannot hold, as in `rows[3].score is NaN`."""
    if depth > _DEEPEST_SEARCH:
        yield f"{path.partition('.')[0]:.100} is nested too deeply, or holds itself"
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _unwritable(inner, f"{path}.{key}" if path else str(key), depth + 1)
    elif isinstance(value, list | tuple):
        for index, inner in enumerate(value):
            yield from _unwritable(inner, f"{path}[{index}]", depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        yield f"{path} is {json.dumps(value)}"
    elif not (value is None or isinstance(value, str | int | float)):
        try:
            _as_text(value)
        except TypeError:
            yield f"{path} has the type {type(value).__name__}"


def _unreadable(output_file: Path, message: str) -> int:
    print(message, file=sys.stderr)
    output_file.write_text(json.dumps({UNREADABLE_KEY: message}))
    return UNREADABLE_OUTPUT


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
