"""Keeps secrets out of logs, in the spellings that programs commonly print them in."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from urllib.parse import quote, quote_plus

MASK = b"***"
_TELLING_LINE_LENGTH = 16
"""A line this long is masked even without the rest of its secret, as in an indented PEM key."""
_SHORTEST_INSIDE_A_WORD = 4
"""A shorter secret is masked only as a whole word, or it would riddle every text."""


def mask(text: str, secrets: Sequence[str]) -> str:
    return Masker(secrets).mask_text(text)


class Masker:
    """Masks whole texts, or a stream with the same result however it is cut into reads."""

    def __init__(self, secrets: Sequence[str]) -> None:
        forms = {_encode(form) for secret in secrets for form in _spellings(secret) if form.strip()}
        self._forms = sorted(forms, key=len, reverse=True)
        self._last_shown = b" "
        self._held = b""

    @property
    def has_secrets(self) -> bool:
        return bool(self._forms)

    def may_match(self, data: bytes) -> bool:
        """A plain search is many times faster than the pattern, and most output holds no secret."""
        return any(form in data for form in self._forms)

    def mask_text(self, text: str) -> str:
        if not self.may_match(data := _encode(text)):
            return text
        return self.pattern.sub(MASK, data).decode(errors="surrogatepass")

    def feed(self, data: bytes, *, final: bool = False) -> bytes:
        """What is safe to show so far. An end that may be the start of a secret is held back."""
        # The byte before tells whether a short secret begins a word.
        data = self._last_shown + self._held + data
        shown, position = [], 1
        undecided = len(data) if final else self._unfinished_secret(data, position)
        if self.may_match(data):
            for match in self.pattern.finditer(data, position):
                if match.start() >= undecided:
                    break
                shown += [data[position : match.start()], MASK]
                position = match.end()
                if position > undecided:
                    undecided = self._unfinished_secret(data, position)
        self._last_shown, self._held = data[undecided - 1 : undecided], data[undecided:]
        return b"".join([*shown, data[position:undecided]])

    @cached_property
    def pattern(self) -> re.Pattern[bytes]:
        """Matches any spelling of any secret, provided that there is one."""
        return re.compile(
            b"|".join(
                (rb"(?<!\w)%b(?!\w)" if _is_short(form) else b"%b") % re.escape(form)
                for form in self._forms
            )
        )

    def _unfinished_secret(self, data: bytes, start: int) -> int:
        """The first place from which the rest of `data` begins some secret, else its length."""
        earliest = len(data)
        for form in self._forms:
            # A short secret is undecided until the byte after it has come.
            needed = len(form) + _is_short(form)
            place = data.find(form[0], max(start, len(data) - needed + 1), earliest)
            while place != -1 and not form.startswith(data[place:]):
                place = data.find(form[0], place + 1, earliest)
            if place != -1:
                earliest = place
        return earliest


def _is_short(form: bytes) -> bool:
    return len(form) < _SHORTEST_INSIDE_A_WORD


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
