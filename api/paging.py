"""Lists, a page at a time."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Sequence
from functools import cache
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Query
from pydantic import BaseModel, Field, TypeAdapter
from pydantic_core import to_json

from tickbook.core.errors import Invalid

Item = TypeVar("Item")
Source = TypeVar("Source")

Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[str | None, Query(max_length=500)]
DEFAULT_LIMIT = 100

Number = Annotated[int, Field(ge=0, le=2**62)]


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next_cursor: str | None


def place_in(cursor: str | None, shape: Any) -> Any:
    """Read the position that `page_of` stored in a cursor."""
    if not cursor:
        return None
    try:
        written = urlsafe_b64decode(cursor + "==")
        if b"\\" not in written:
            return _adapter(shape).validate_json(written)
    except ValueError:
        pass
    raise Invalid("is not one that this list gave", field="cursor")


def page_of(
    found: Sequence[Source],
    limit: int,
    show: Callable[[Source], Item],
    place: Callable[[Source], object],
) -> Page[Item]:
    """Make a page. Fetch `limit + 1` items for `found`, to show whether another page follows."""
    cursor = None
    if len(found) > limit:
        cursor = urlsafe_b64encode(to_json(place(found[limit - 1]))).decode().rstrip("=")
    return Page(items=[show(source) for source in found[:limit]], next_cursor=cursor)


def page_from_all(
    everything: Sequence[Source], limit: int, cursor: str | None, show: Callable[[Source], Item]
) -> Page[Item]:
    """Make a page of a short list that was read whole.

    The cursor is the number of older items that are left. It therefore stays valid when an item is
    added, or when one that was already listed is deleted.
    """
    left = place_in(cursor, Number)
    rest = list(enumerate(reversed(everything)))[:left][::-1]
    return page_of(rest, limit, lambda numbered: show(numbered[1]), lambda numbered: numbered[0])


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)
