"""Options that many commands share, and readers for the files and values that they name."""

import json
import sys
from collections.abc import Callable
from datetime import date, datetime, time
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter
from cyclopts.validators import Number

from tickbook.cli.output import Json
from tickbook.core.errors import Invalid, TooLarge
from tickbook.core.limits import MIB, size_in_words

DEFAULT_LIMIT = 100
FILE_BYTES = 8 * MIB
STDIN = Path("-")

Schedule = Annotated[str, Parameter(help="The schedule's name or id.")]
AsJson = Annotated[bool, Parameter(name="--json", help="Print JSON.", show_default=False)]
Limit = Annotated[int, Parameter(help="The most to list.", validator=Number(gte=1))]
File = Annotated[Path, Parameter(allow_leading_hyphen=True)]
Start = Annotated[
    str | None,
    Parameter(name="--from", help="The start, like 2026-01-31 or 2026-01-31T09:00Z."),
]
End = Annotated[str | None, Parameter(name="--to", help="The range's end, which is exclusive.")]
Wait = Annotated[bool, Parameter(help="Follow the run's log, and exit 0 only if it succeeds.")]
TakeOver = Annotated[
    bool, Parameter(help="Have schedules that use it, and run as another person, run as you.")
]
PositionChoice = Annotated[
    Literal["keep", "reset"] | None,
    Parameter(help="What becomes of a position whose command, id field or time field changes."),
]


def read_file(path: Path) -> bytes:
    """A settings file's content. `-` is standard input."""
    with sys.stdin.buffer if path == STDIN else path.open("rb") as file:
        content = file.read(FILE_BYTES + 1)
    if len(content) > FILE_BYTES:
        raise TooLarge(f"{path} is past the limit of {size_in_words(FILE_BYTES)}")
    return content


def json_object(text: str | None, option: str) -> Json | None:
    """Parse a JSON object, which is given as text or as `@FILE`."""
    if text is None:
        return None
    return parse_object(read_file(Path(text[1:])) if text.startswith("@") else text, option)


def parse_object(source: str | bytes, option: str) -> Json:
    try:
        value = json.loads(source, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"is not JSON: {error}", field=option) from None
    if not isinstance(value, dict):
        raise Invalid('must be a JSON object, like {"days": 1}', field=option)
    return value


def day_start(typed: str | None, timezone: Callable[[], str]) -> str | None:
    """Read a bare date as that day's start in the zone. The API judges any other text."""
    from tickbook.core.timing.zones import zone

    try:
        day = date.fromisoformat((typed or "").strip())
    except ValueError:
        return typed
    return datetime.combine(day, time(), zone(timezone())).isoformat()


def own_zone() -> str:
    from tzlocal import get_localzone_name

    try:
        return get_localzone_name() or "UTC"
    except (LookupError, ValueError):
        raise Invalid("cannot tell this machine's zone; name one", field="timezone") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError("an object has one key twice")
    return value
