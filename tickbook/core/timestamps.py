"""Dates and times as people and programs write them, in the forms that have only one reading."""

import re
from datetime import datetime
from email.utils import parsedate_to_datetime

# `fromisoformat` alone is too forgiving: it reads the offset in `2026-01-01+02:00` as a time.
_ISO_8601 = re.compile(
    r"(\d{4}-\d\d-\d\d|\d{8})"
    r"(?:[T ](\d\d:?\d\d(?::?\d\d(?:[.,]\d+)?)?)"
    r" ?(?:(Z|UTC|GMT)|([+-]\d\d(?::?[0-5]\d)?)(?: UTC)?)?(?:\[[\w/+-]+\])?)?",
    re.ASCII | re.IGNORECASE,
)
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:[0-5]\d)", re.ASCII)
# Abbreviations other than these are left out: CST is the name of three different zones.
_MAIL_DATE = re.compile(
    r"(?:[a-z]{3}, )?\d\d? [a-z]{3} [12]\d{3} \d\d:\d\d(?::\d\d)? (?:GMT|UTC?|[+-]\d\d[0-5]\d)",
    re.ASCII | re.IGNORECASE,
)


def read_timestamp(text: str) -> datetime:
    """ISO 8601 or a mail or HTTP date, rounded down to microseconds, or else a `ValueError`.

    The result is naive if the text has no offset.
    """
    if _RFC_3339.fullmatch(text):  # Nearly always, and a batch holds very many.
        return datetime.fromisoformat(text)
    text = text.strip()
    if match := _ISO_8601.fullmatch(text):
        day, clock, utc, offset = match.groups("")
        return datetime.fromisoformat(f"{day}T{clock or '00:00'}{'Z' if utc else offset}")
    if _MAIL_DATE.fullmatch(text):
        # A mail's `-0000` is UTC too, but the library would return it with no zone.
        return parsedate_to_datetime(text.replace("-0000", "+0000"))
    raise ValueError("not an ISO 8601 time")
