"""Keeps secrets out of logs, in the spellings that programs commonly print them in."""

import json
import re
from collections.abc import Sequence
from urllib.parse import quote, quote_plus

MASK = b"***"
_TELLING_LINE_LENGTH = 16
"""A line this long is masked even without the rest of its secret, as in an indented PEM key."""


def mask(text: str, secrets: Sequence[str]) -> str:
    masked = Masker(secrets).feed(_encode(text), final=True)
    return masked.decode(errors="surrogatepass")


class Masker:
    """Masks a stream, with the same result however it is cut into reads."""

    def __init__(self, secrets: Sequence[str]) -> None:
        forms = {_encode(form) for secret in secrets for form in _spellings(secret) if form.strip()}
        self._forms = sorted(forms, key=len, reverse=True)
        self._held = b""

    def feed(self, data: bytes, *, final: bool = False) -> bytes:
        """What is safe to show so far. An end that may be the start of a secret is held back."""
        data = self._held + data
        shown, position = [], 0
        undecided = len(data) if final else self._unfinished_secret(data, 0)
        # A plain search is many times faster than the pattern, and most output holds no secret.
        if any(form in data for form in self._forms):
            for match in re.finditer(b"|".join(map(re.escape, self._forms)), data):
                if match.start() >= undecided:
                    break
                shown += [data[position : match.start()], MASK]
                position = match.end()
                if position > undecided:
                    undecided = self._unfinished_secret(data, position)
        self._held = data[undecided:]
        return b"".join([*shown, data[position:undecided]])

    def _unfinished_secret(self, data: bytes, start: int) -> int:
        """The first place from which the rest of `data` begins some secret, else its length."""
        earliest = len(data)
        for form in self._forms:
            place = data.find(form[0], max(start, len(data) - len(form) + 1), earliest)
            while place != -1 and not form.startswith(data[place:]):
                place = data.find(form[0], place + 1, earliest)
            if place != -1:
                earliest = place
        return earliest


def _spellings(secret: str) -> set[str]:
    raw = _encode(secret)
    as_json = json.dumps(secret)[1:-1]
    lines = (line.strip() for line in secret.splitlines())
    return {
        secret,
        secret.strip(),
        as_json,
        as_json.replace("/", "\\/"),
        json.dumps(secret, ensure_ascii=False)[1:-1],
        repr(secret)[1:-1],
        repr(secret + '"')[1:-2],  # inside a longer string, repr may escape single quotes too
        repr(raw)[2:-1],
        quote(raw),
        quote(raw, safe=""),
        quote_plus(raw),
        *(line for line in lines if len(line) >= _TELLING_LINE_LENGTH),
    }


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
