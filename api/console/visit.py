"""One request by somebody who is signed in: what they posted, and what they are told."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from fastapi import Request, Response
from pydantic import BaseModel
from starlette.datastructures import FormData, UploadFile

from api.console.rendering import render
from api.console.wording import Clock
from api.session import Session
from tickbook.core.errors import Invalid
from tickbook.core.quoting import brief
from tickbook.core.timing import zones

Fields = dict[str, str | list[str]]


class Done(BaseModel):
    """The answer to a form. With no `location`, the page stays and is brought up to date."""

    notice: str | None = None
    location: str | None = None
    secret: str | None = None
    warnings: list[str] = []


@dataclass(frozen=True)
class Form:
    fields: FormData

    @classmethod
    def of(cls, shown: Fields) -> "Form":
        """The form that a browser would send if the viewer left these fields unchanged."""
        lists = {name: each if isinstance(each, list) else [each] for name, each in shown.items()}
        return cls(FormData([(name, value) for name in lists for value in lists[name]]))

    def __getitem__(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    def all(self, name: str) -> list[str]:
        return [text.strip() for text in self._texts(name)]

    def verbatim(self, name: str) -> str:
        """A field's text with its outer spaces, which may be part of a secret."""
        return next(iter(self._texts(name)), "")

    def _texts(self, name: str) -> list[str]:
        texts = [value for value in self.fields.getlist(name) if isinstance(value, str)]
        if any("\0" in text for text in texts):
            raise Invalid("holds a NUL character", field=name)
        # Browsers send every line break as CRLF, whatever was typed or pasted.
        return [text.replace("\r\n", "\n") for text in texts]

    def optional(self, name: str) -> str | None:
        return self[name] or None

    def number(self, name: str) -> int | None:
        text = self[name]
        if text and not (text.isascii() and text.isdigit() and len(text) < 19):
            raise Invalid(f"{brief(text)} is not a whole number", field=name)
        return int(text) if text else None

    @property
    def zone(self) -> ZoneInfo:
        """The zone that the form showed, even if the viewer has since changed theirs."""
        return zones.zone(self["viewer_zone"])

    def moment(self, name: str) -> datetime:
        with_two_digit_hour = re.sub(r"^([0-9-]+[ T])\s*([0-9]:)", r"\g<1>0\2", self[name])
        return zones.read_local_time(with_two_digit_hour, self.zone, name)

    def day(self, name: str) -> date | None:
        """The field's date, if it has no time of day."""
        if not re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", self[name]):
            return None
        return zones.read_local_time(self[name], zones.zone("UTC"), name).date()

    def file(self, name: str) -> UploadFile | None:
        value = self.fields.get(name)
        return value if isinstance(value, UploadFile) and value.filename else None


@dataclass(frozen=True)
class Visit:
    session: Session
    request: Request
    csrf: str
    chosen_zone: str | None

    @property
    def zone(self) -> ZoneInfo:
        return zones.zone(self.chosen_zone or "UTC")

    @property
    def clock(self) -> Clock:
        return Clock(self.zone, datetime.now(UTC))

    def here(self, **changes: object) -> str:
        """This page's address with some of its query changed. None removes a parameter."""
        query = {**self.request.query_params, **changes}
        kept = urlencode({name: value for name, value in query.items() if value})
        return f"{self.request.url.path}?{kept}".removesuffix("?")

    def page(self, template: str, **values: Any) -> Response:
        me = self.session.caller
        shared = {"me": me, "admin": me.ranks_as("admin"), "csrf": self.csrf, "here": self.here}
        return render(template, **shared, clock=self.clock, zoned=self.chosen_zone, **values)
