"""The days that a calendar takes out of a cron timing: holidays, and listed dates."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from functools import lru_cache

from pydantic import ConfigDict, Field

from tickbook.core.errors import Invalid
from tickbook.core.quoting import brief
from tickbook.core.values import StrictValue, sparse


class Calendar(StrictValue):
    """Made by `parse_calendar`, in one spelling."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    holidays: str | None = sparse(None)
    """A country (`US`), one of its regions (`US-CA`), or an exchange (`NYSE`)."""
    dates: tuple[date, ...] = Field(
        default=(), validation_alias="except", serialization_alias="except"
    )

    def days_off(self, year: int) -> Mapping[date, str]:
        """The year's days that have no tick, each with the reason."""
        return _days_off(self, year)


def parse_calendar(holidays: str | None, dates: Sequence[str]) -> Calendar | None:
    """None if it takes out no day."""
    code = None if holidays is None else _known_code(holidays)
    listed = tuple(sorted({_read_date(text) for text in dates}))
    return Calendar(holidays=code, dates=listed) if code or listed else None


def _read_date(text: str) -> date:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        message = f"{brief(text)} is not a date; write it like 2027-12-24"
        raise Invalid(message, field="calendar.except") from None


def _known_code(typed: str) -> str:
    import holidays  # It takes a fifth of a second to load, and most schedules need none.
    from holidays.registry import EntityLoader

    place, _, region = re.sub(r"[_/ ]", "-", typed.strip().upper(), count=1).partition("-")
    if place not in {*EntityLoader.get_country_codes(), *EntityLoader.get_financial_codes()}:
        fix = "use the code of a country (US), a region (DE-BY) or an exchange (NYSE)"
        raise Invalid(f"no holidays are known for {brief(typed)}; {fix}", field="calendar.holidays")
    if not region:
        return place
    regions = holidays.country_holidays(place).subdivisions
    for known in regions:
        if known.upper() == region:
            return f"{place}-{known}"
    fix = f"its regions are {', '.join(regions)}" if regions else f"use {place} alone"
    raise Invalid(f"{place} has no region {brief(region)}; {fix}", field="calendar.holidays")


@lru_cache(maxsize=1024)
def _days_off(calendar: Calendar, year: int) -> Mapping[date, str]:
    listed = {day: "listed" for day in calendar.dates if day.year == year}
    if calendar.holidays is None:
        return listed
    import holidays

    place, _, region = calendar.holidays.partition("-")
    found = holidays.country_holidays(place, region or None, years=year, language="en_US")
    return listed | dict(found.items())
