"""Turns a row into the dataclass that the rest of Tickbook sees."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

from tickbook.store.database import Row

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T", bound="DataclassInstance")


def typed(kind: type[T], row: Row, **parsed: Any) -> T:
    """Each field comes from `parsed` or else from the column of its name."""
    return kind(**{f.name: row[f.name] for f in fields(kind) if f.name not in parsed}, **parsed)
