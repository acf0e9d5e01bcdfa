"""The range of time that a page shows. Its address holds the range, so that it can be shared."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from fastapi import Depends, Query, Request

from api.console.gate import Member, Posted, console_router
from api.console.visit import Done
from api.models.fields import Instant
from tickbook.core.errors import Invalid
from tickbook.core.timing import zones
from tickbook.core.values import SECOND, UNIX_EPOCH, Window, ceil_second, floor_second, iso
from tickbook.store import timeline

router = console_router()

Range = Literal["recent", "1h", "6h", "24h", "7d", "30d", "1y"]

_HOURS: dict[Range, int] = {"1h": 1, "6h": 6, "24h": 24, "7d": 168, "30d": 720, "1y": 8760}
_LAST_MOMENT = datetime(zones.YEARS[-1], 12, 31, tzinfo=UTC)
_NEIGHBOURS = 7


@dataclass(frozen=True)
class TimeView:
    path: str
    range: Range | None
    """A range that ends now, and moves with the clock. It is None if `fixed` is set."""
    fixed: Window | None
    ranges = ("recent", *_HOURS)

    def span(self, now: datetime) -> Window:
        """What `recent` spans depends on the page. This gives an hour, for an empty journal."""
        length = timedelta(hours=_HOURS.get(self.range or "recent", 1))
        return self.fixed or Window(start=ceil_second(now) - length, end=ceil_second(now))

    def address(self, start: datetime, end: datetime) -> str:
        return f"{self.path}?{query_of(start, end)}"

    def steps(self, span: Window, now: datetime) -> dict[str, str | None]:
        """Where each button leads. One that would go nowhere has no address."""
        start, end, length = span.start, span.end, span.end - span.start
        widest_end = max(end, min(end + length / 2, now))
        return {
            "earlier": self.address(start - length, start) if start > UNIX_EPOCH else None,
            "later": self.address(end, end + length) if self.fixed and end < now else None,
            "in": self.address(start + length / 4, end - length / 4)
            if length > 3 * SECOND
            else None,
            "out": self.address(widest_end - 2 * length, widest_end),
        }


def query_of(start: datetime, end: datetime) -> str:
    start, end = (min(max(each, UNIX_EPOCH), _LAST_MOMENT) for each in (start, end))
    return f"from={iso(floor_second(start))}&to={iso(ceil_second(end))}"


def query_around(window: Window) -> str:
    """A view of the window among its neighbours, in which the journal marks it."""
    margin = _NEIGHBOURS * (window.end - window.start)
    marked = f"at={iso(window.start)}&until={iso(window.end)}"
    return f"{query_of(window.start - margin, window.end + margin)}&{marked}"


def start_of(day: date, zone: ZoneInfo) -> datetime:
    return datetime.combine(day, time(), zone).astimezone(UTC)


async def _asked(
    request: Request,
    range: Range = "recent",
    start: Annotated[Instant | None, Query(alias="from")] = None,
    end: Annotated[Instant | None, Query(alias="to")] = None,
) -> TimeView:
    if not (start or end):
        return TimeView(request.url.path, range, None)
    if not (start and end and start < end):
        raise Invalid("a range needs both `from` and `to`, in that order")
    fixed = Window(start=floor_second(start), end=ceil_second(end))
    return TimeView(request.url.path, None, fixed)


Viewed = Annotated[TimeView, Depends(_asked)]


@router.post("/schedules/{schedule}/go")
async def go_to(visit: Member, schedule: str, form: Posted) -> Done:
    """A date leads to its day, and a time to the window that holds it."""
    found = await visit.session.schedule(schedule)
    page = f"/schedules/{found.id}{'/pipeline' if form['page'] == 'pipeline' else ''}"
    if day := form.day("at"):
        first, last = (start_of(each, form.zone) for each in (day, day + zones.DAY))
        return Done(location=f"{page}?{query_of(first, last)}")
    moment = floor_second(form.moment("at"))
    holding = await timeline.windows_at(visit.session.pool, found.id, [moment])
    window = holding.get(moment) or Window(start=moment, end=moment + timedelta(minutes=5))
    return Done(location=f"{page}?{query_around(window)}")
