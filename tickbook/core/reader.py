"""What the rules may ask about stored journals. PostgreSQL answers, or the simulation does."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from tickbook.core.commands import InputChanged
from tickbook.core.entries import Entry, EntryStatus, Fields
from tickbook.core.state import State
from tickbook.core.terms import Edge
from tickbook.core.values import Window


class Head(NamedTuple):
    state: State
    sha256: str


class Reader(Protocol):
    async def head(self, schedule_id: str) -> Head | None:
        """None until the schedule has signed its creation."""

    async def edges(self, schedule_id: str) -> list[Edge]:
        """Every upstream that it has ever had, with the longest lookback that it had then."""

    async def queued_changes(self, schedule_id: str) -> list[tuple[str, InputChanged]]:
        """The unanswered ones of the schedule and of all that lie upstream of it, by schedule."""

    async def entries(
        self,
        schedule_id: str,
        within: Sequence[Window],
        where: Fields,
        limit: int,
        order: Literal["end", "retry_at"] = "end",
    ) -> list[Entry]:
        """The first of those that match and lie wholly in one of the windows."""

    async def touching(self, schedule_id: str, window: Window, where: Fields) -> Window | None:
        """From the first to the last of the matching entries that overlap the window."""

    async def spans(
        self, schedule_id: str, statuses: Sequence[EntryStatus], within: Window, limit: int | None
    ) -> list[Window]:
        """The unbroken runs of entries that have one of the statuses, cut to `within`."""

    async def counts(self, schedule_id: str, within: Sequence[Window], limit: int) -> list[int]:
        """How many entries end in each of the windows, up to `limit`."""
