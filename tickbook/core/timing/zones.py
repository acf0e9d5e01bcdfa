"""Time zones and their clock changes.

They come from the tzdata package and never from the system, so that all machines agree.
"""

import re
from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

from tickbook.core.errors import Invalid
from tickbook.core.quoting import brief
from tickbook.core.timestamps import read_timestamp
from tickbook.core.values import SECOND

DAY = timedelta(days=1)
YEARS = range(1970, 3000)
"""The years that a user may name. Sums on them cannot overflow."""


def zone(name: str) -> ZoneInfo:
    """The IANA zone of this name, in any letter case."""
    typed = name.strip().lower()
    if typed not in _names():
        raise Invalid(f"unknown zone {brief(name)}; {_suggestion(typed)}", field="timezone")
    return _load(_names()[typed])


def zone_names() -> list[str]:
    return sorted(_names().values())


def read_local_time(text: str, zone: ZoneInfo, field: str) -> datetime:
    """A typed time, in UTC. An offset wins; without one it is a wall time in `zone`."""
    try:
        moment = read_timestamp(text)
    except ValueError:
        message = f"{brief(text)} is not a time; write it like 2026-01-31T09:00:00"
        raise Invalid(message, field=field) from None
    check_year(moment, field)
    if moment.tzinfo is not None:
        return moment.astimezone(UTC)
    first, second = (moment.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    if first.timestamp() > second.timestamp():
        message = f"a clock change removes {moment} in {zone.key}; pick another time"
        raise Invalid(message, field=field)
    if first.timestamp() < second.timestamp():
        choice = f"write {first.isoformat()} or {second.isoformat()}"
        raise Invalid(f"a clock change repeats {moment} in {zone.key}; {choice}", field=field)
    return first.astimezone(UTC)


def check_year(moment: datetime, field: str) -> None:
    if moment.year not in YEARS:
        raise Invalid(f"the year must be from {YEARS[0]} to {YEARS[-1]}", field=field)


def offset_at(zone: ZoneInfo, moment: datetime) -> timedelta:
    return moment.astimezone(zone).utcoffset() or timedelta()


def steady_until(zone: ZoneInfo, start: datetime) -> datetime:
    """The next clock change or a day later, whichever is first. No zone changes twice a day."""
    offset = offset_at(zone, start)
    if offset_at(zone, start + DAY) == offset:
        return start + DAY
    seconds = bisect_left(
        range(DAY // SECOND), True, key=lambda n: offset_at(zone, start + n * SECOND) != offset
    )
    return start + seconds * SECOND


def wall_time(moment: datetime, offset: timedelta) -> datetime:
    """What a clock that is `offset` ahead of UTC shows at this UTC moment."""
    return (moment + offset).replace(tzinfo=None)


@cache
def _names() -> dict[str, str]:
    return {name.lower(): name for name in files("tzdata").joinpath("zones").read_text().split()}


@cache
def _load(name: str) -> ZoneInfo:
    with files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return ZoneInfo.from_file(file, key=name)


def _suggestion(typed: str) -> str:
    """Only an offset or a place's name is a safe clue: a similar abbreviation is another time."""
    general = "use an IANA name such as Europe/Berlin"
    if offset := re.fullmatch(r"(?:gmt|utc)? ?([+-])0?([0-9]{1,2})(?::?00)?", typed):
        name = f"Etc/GMT{'-' if offset[1] == '+' else '+'}{offset[2]}"
        if name.lower() in _names():
            return f"{general}, or {name}, which is UTC{offset[1]}{offset[2]} all year"
    places = {name.rpartition("/")[2]: name for name in _names() if re.search(r"/\D+$", name)}
    place = typed[:64].replace(" ", "_").rpartition("/")[2]
    close = get_close_matches(place, places, n=1, cutoff=0.82 if len(place) > 4 else 1)
    return f"did you mean {_names()[places[close[0]]]}?" if close else general
