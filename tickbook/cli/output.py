"""Plain text for people and JSON for programs. Nothing printed here is read as markup."""

import json
import sys
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tickbook.core.amounts import credits
from tickbook.core.limits import KIB, MIB

Json = dict[str, Any]
Columns = Mapping[str, str | Callable[[Json], object]]
"""Maps each heading to a field's name, or to a function that computes the cell."""


def printable(text: str) -> str:
    """Escape control characters, so that a user's text cannot control the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def note(*lines: str) -> None:
    """Print a remark to standard error, so that it stays out of a piped result."""
    for line in lines:
        print(printable(line), file=sys.stderr)


def warn(reply: Json) -> None:
    note(*(f"Warning: {warning}" for warning in reply.get("warnings", [])))


def as_text(value: object) -> str:
    return f"{json.dumps(value, indent=2, default=_iso)}\n"


def print_json(value: object) -> None:
    print(as_text(value), end="")


def report(reply: Json, as_json: bool, *lines: str) -> None:
    """Print the reply as JSON if asked. Otherwise print the lines or, with none, its fields."""
    if as_json:
        print_json(reply)
    elif lines:
        say(*lines)
    else:
        fields(reply)


def fields(reply: Json) -> None:
    table([_field(name, value) for name, value in reply.items() if value not in (None, [], {})])


def listing(page: Json, as_json: bool, columns: Columns) -> None:
    if as_json:
        return print_json(page)
    if not page["items"]:
        return note("There are none.")
    rows = [
        [item[source] if isinstance(source, str) else source(item) for source in columns.values()]
        for item in page["items"]
    ]
    table([[heading.upper() for heading in columns], *rows])
    if page["next_cursor"]:
        note("There are more: raise --limit.")
    return None


def table(rows: Sequence[Sequence[object]], indent: str = "") -> None:
    cells = [[printable(_cell(value)) for value in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (c + " " * (w - _width(c)) for c, w in zip(row, widths, strict=True))
        print(indent + "  ".join(padded).rstrip())


def size(size_bytes: int) -> str:
    return f"{size_bytes / MIB:.1f} MiB" if size_bytes >= MIB else f"{size_bytes / KIB:.1f} KiB"


def span(start: object, end: object) -> str:
    return f"[{_cell(start)}, {_cell(end) if end else '...'})" if start else "-"


def window(item: Json) -> str:
    """Format the window of a run or a journal entry."""
    return span(item["window_start"], item["window_end"])


def _field(name: str, value: Any) -> list[object]:
    if name.endswith("_micros"):
        return [name.removesuffix("_micros"), f"{credits(value)} credits"]
    return [name, value]


def _cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    return _iso(value) if hasattr(value, "isoformat") else str(value)


def _iso(moment: Any) -> str:
    return str(moment.isoformat()).replace("+00:00", "Z")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    shown = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in shown)


def state_in_words(entry: Json) -> str:
    """An entry's state and reason, and why it was first a hole if that was something else."""
    reason, origin = entry["reason"], entry["origin"]
    words = f"{entry['state']}: {reason}" if reason else entry["state"]
    return words if origin in (None, reason) else f"{words} (at first: {origin})"
