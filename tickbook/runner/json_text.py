"""Checks, walks and masks JSON as text.

Parsed JSON can take thirty times the memory of its text, and writing it again can change its
numbers. So an output stays text, and only the few values that are asked for are parsed.
"""

import codecs
import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import islice

import msgspec

from tickbook.core.limits import KIB, MIB, OUTPUT_DEPTH
from tickbook.runner.masking import Masker

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_LITERAL = rb'[^\s,:\[\]{}"]++'
_SCALAR = re.compile(rb"%b|%b" % (_STRING, _LITERAL))
_KEYWORDS = (b"true", b"false", b"null")
_DECODER = json.JSONDecoder()
_PARSED_WHOLE_BYTES = 64 * KIB
_TOO_DEEP = f"is nested past the limit of {OUTPUT_DEPTH} levels"


class _Container:
    """An object or an array, as a place in a text that has passed `check`."""

    __slots__ = ("_data", "_end", "_start")

    def __init__(self, data: bytes, start: int, end: int) -> None:
        self._data, self._start, self._end = data, start, end

    @property
    def text(self) -> bytes:
        return self._data[self._start : self._end]

    def _parts(self) -> Iterator[re.Match[bytes]]:
        """An array's elements, or an object's keys and values in turn."""
        return _value_pattern().finditer(self._data, self._start + 1, self._end - 1)


class JsonArray(_Container):
    __slots__ = ()

    def __iter__(self) -> Iterator[object]:
        return map(_value_of, self._parts())


class JsonObject(_Container, Mapping[str, object]):
    __slots__ = ()

    def __getitem__(self, name: str) -> object:
        if self._end - self._start <= _PARSED_WHOLE_BYTES:
            # This is several times faster than the walk, and serves most items' ids and times.
            value: object = _DECODER.raw_decode(self.text.decode())[0][name]
            if not isinstance(value, dict | list):
                return value
        found, parts = None, self._parts()
        for key, part in zip(parts, parts, strict=True):
            if json.loads(key[0]) == name:
                found = part  # Of repeated keys the last counts, as it does in `json`.
        if found is None:
            raise KeyError(name)
        return _value_of(found)

    def __iter__(self) -> Iterator[str]:
        return (json.loads(key[0]) for key in islice(self._parts(), 0, None, 2))

    def __len__(self) -> int:
        return sum(1 for _ in self._parts()) // 2


def check(data: bytes) -> None:
    """Raises ValueError, with what is wrong, unless this is JSON within the depth limit."""
    try:
        for _ in codecs.iterdecode(
            (data[at : at + MIB] for at in range(0, len(data), MIB)), "utf8"
        ):
            pass
        # JSON may spell half of a surrogate pair, as when a source cuts an emoji in two. msgspec
        # refuses that, so it checks a copy in which those escapes name other characters.
        msgspec.json.decode(
            data.replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0"), type=msgspec.Raw
        )
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except (UnicodeDecodeError, msgspec.DecodeError) as error:
        raise ValueError(f"is not JSON: {_bad_number(data) or error}") from None
    could_be_too_deep = data.count(b"[") + data.count(b"{") > OUTPUT_DEPTH
    if could_be_too_deep and not _match_root(data):
        raise ValueError(_TOO_DEEP)


def read(data: bytes) -> object:
    """The value of a text that has passed `check`: a scalar, a JsonObject or a JsonArray."""
    root = _match_root(data)
    assert root
    return _value_of(root)


def mask_json(data: bytes, masker: Masker) -> bytes:
    """The same JSON, with each string or number that holds a secret as a masked string."""
    # Any character of a secret can be written as an escape, which a plain search would miss.
    if not masker.has_secrets or not (b"\\" in data or masker.may_match(data)):
        return data
    masked, position, view = bytearray(), 0, memoryview(data)
    for scalar in _SCALAR.finditer(data):
        token = scalar[0]
        if not (b"\\" in token or masker.pattern.search(token)) or token in _KEYWORDS:
            continue
        text = json.loads(token) if token.startswith(b'"') else token.decode()
        if (hidden := masker.mask_text(text)) != text:
            masked += view[position : scalar.start()]
            masked += json.dumps(hidden).encode()
            position = scalar.end()
    return b"".join([masked, view[position:]]) if position else data


@cache
def _value_pattern() -> re.Pattern[bytes]:
    """Matches one value of valid JSON, down to the depth limit, without backtracking."""
    container = rb"(?!)"
    for _ in range(OUTPUT_DEPTH):
        container = rb'[\[{](?:[^\[\]{}"]++|%b|%b)*+[\]}]' % (_STRING, container)
    return re.compile(rb"%b|%b|%b" % (container, _STRING, _LITERAL))


def _match_root(data: bytes) -> re.Match[bytes] | None:
    first = re.search(rb"\S", data)
    return first and _value_pattern().match(data, first.start())


def _value_of(match: re.Match[bytes]) -> object:
    data, (start, end) = match.string, match.span()
    if data.startswith(b"{", start):
        return JsonObject(data, start, end)
    if data.startswith(b"[", start):
        return JsonArray(data, start, end)
    return json.loads(match[0])


def _bad_number(data: bytes) -> str | None:
    """Python writes these by default, so they are the commonest reason."""
    if b"NaN" in data or b"Infinity" in data:
        for scalar in _SCALAR.finditer(data):
            if scalar[0] in (b"NaN", b"Infinity", b"-Infinity"):
                return f"it holds {scalar[0].decode()} (byte {scalar.start()})"
    return None
