"""The timing builder: from its fields to a cron expression or an interval, and back."""

import re
from typing import Any

from api.console.visit import Fields, Form
from api.console.wording import Clock
from api.models.specs import CalendarSpec, TimingSpec
from tickbook.core.errors import Invalid
from tickbook.core.quoting import brief
from tickbook.core.timestamps import read_timestamp
from tickbook.core.values import iso

EVEN_STEPS = ("1", "2", "3", "4", "5", "6", "10", "12", "15", "20", "30")
"""These steps divide an hour evenly. Any other would leave one short window in each hour."""

_DEFAULTS: Fields = {
    "repeat": "daily",
    "every": "15",
    "minute": "0",
    "times": "09:00",
    "weekdays": ["1", "2", "3", "4", "5"],
    "days": ["1"],
    "interval": "",
    "start_at": "",
    "cron": "",
}
_TIME = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])")
_LIST = r"[0-9]{1,2}(?:,[0-9]{1,2}){0,5}"
_AT_TIMES = re.compile(
    rf"({_LIST}) ({_LIST}) (?:\* \* \*|\* \* ([0-6](?:,[0-6])*)|((?:(?:[1-9][0-9]?|L),?)+) \* \*)"
)


def read_timing(form: Form) -> dict[str, Any]:
    timing = dict.fromkeys(TimingSpec.model_fields) | {"timezone": form.optional("timezone")}
    if form["repeat"] != "interval":
        holidays, dates = form.optional("calendar.holidays"), form["calendar.except"]
        calendar = {"holidays": holidays, "except": re.findall(r"[^,;\s]+", dates)}
        return timing | {
            "cron": _cron(form),
            "calendar": calendar if any(calendar.values()) else None,
            "clock_change": "once" if form["clock_change"] == "once" else None,
        }
    start_at = iso(form.moment("start_at")) if form["start_at"] else None
    return timing | {"interval": form["interval"], "start_at": start_at}


def timing_fields(spec: TimingSpec, clock: Clock) -> Fields:
    fields = _DEFAULTS | {"timezone": spec.timezone or "UTC", "viewer_zone": clock.zone.key}
    calendar = spec.calendar or CalendarSpec.model_validate({})
    fields |= {
        "calendar.holidays": calendar.holidays or "",
        "calendar.except": ", ".join(calendar.except_),
        "clock_change": spec.clock_change or "calendar",
    }
    if spec.interval:
        start = clock.typed(read_timestamp(spec.start_at)) if spec.start_at else ""
        interval = " ".join(spec.interval.split())
        return fields | {"repeat": "interval", "interval": interval, "start_at": start}
    if spec.cron is None:
        return fields
    cron = " ".join(spec.cron.split())
    return fields | {"cron": cron} | _in_the_builder(cron)


def _in_the_builder(cron: str) -> Fields:
    every = re.fullmatch(r"\*(?:/([0-9]+))? \* \* \* \*", cron)
    if every and (step := every[1] or "1") in EVEN_STEPS:
        return {"repeat": "minutes", "every": step}
    if hourly := re.fullmatch(r"([0-9]+) \* \* \* \*", cron):
        return {"repeat": "hourly", "minute": hourly[1]}
    if not (match := _AT_TIMES.fullmatch(cron)):
        return {"repeat": "cron"}
    minutes, hours, weekdays, days = (part.split(",") for part in match.groups(""))
    times = ", ".join(f"{hour:0>2}:{minute:0>2}" for hour in hours for minute in minutes)
    if match[3]:
        return {"repeat": "weekly", "times": times, "weekdays": weekdays}
    if match[4]:
        return {"repeat": "monthly", "times": times, "days": days}
    return {"repeat": "daily", "times": times}


def _cron(form: Form) -> str:
    match form["repeat"]:
        case "minutes":
            return f"*/{form['every']} * * * *".replace("*/1 ", "* ")
        case "hourly":
            return f"{form.number('minute') or 0} * * * *"
        case "daily":
            return f"{_minutes_and_hours(form['times'])} * * *"
        case "weekly":
            return f"{_minutes_and_hours(form['times'])} * * {_chosen(form, 'weekdays')}"
        case "monthly":
            return f"{_minutes_and_hours(form['times'])} {_chosen(form, 'days')} * *"
        case _:
            return form["cron"]


def _chosen(form: Form, name: str) -> str:
    if not (days := form.all(name)):
        raise Invalid("choose at least one day", field=name)
    return ",".join(sorted(set(days), key=lambda day: (day == "L", day.zfill(2))))


def _minutes_and_hours(typed: str) -> str:
    times = set()
    for word in re.split(r"[,;\s]+", typed.strip(",; ")):
        if not (match := _TIME.fullmatch(word)):
            rule = "write times on the 24-hour clock, like 09:00, 17:00"
            raise Invalid(f"{brief(word)} is not a time; {rule}", field="times")
        times.add((int(match[1]), int(match[2])))
    hours, minutes = (sorted(set(part)) for part in zip(*times, strict=True))
    for hour, minute in ((h, m) for h in hours for m in minutes if (h, m) not in times):
        raise Invalid(
            f"a calendar pairs each hour with each minute, so it would also tick at "
            f"{hour:02}:{minute:02}; use the same minutes in every hour, or two schedules",
            field="times",
        )
    return f"{','.join(map(str, minutes))} {','.join(map(str, hours))}"
