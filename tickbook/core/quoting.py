"""Users' values as they appear in messages: quoted, with control characters escaped, and short."""

from reprlib import Repr

_REPR = Repr()
_REPR.maxstring = 60
_REPR.maxlevel = 2


def brief(value: object) -> str:
    return _REPR.repr(value)[:200]
