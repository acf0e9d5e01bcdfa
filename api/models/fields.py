"""The kinds of value that requests are made of, each with its bounds."""

import json
import re
from datetime import UTC, datetime
from typing import Annotated, Any

from packaging.requirements import Requirement
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasGenerator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

from tickbook.core import limits
from tickbook.core.quoting import brief
from tickbook.core.timestamps import read_timestamp
from tickbook.core.timing.zones import YEARS
from tickbook.notify.notices import CHANNEL_PREFIX

_S3_URI = re.compile(r"s3://[A-Za-z0-9][A-Za-z0-9._-]{1,254}/(.+)", re.DOTALL)
_ADDRESS = re.compile(r"[A-Za-z0-9.!#$%&'*+/^_`{|}~=-]{1,64}@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*")
_CHANNEL_NAME = "[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
_MOST_FIELDS = 100


class Body(BaseModel):
    """Refuses unknown fields, and takes each known one in camelCase too."""

    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        alias_generator=AliasGenerator(
            validation_alias=lambda name: AliasChoices(name.rstrip("_"), to_camel(name), name)
        ),
    )

    @model_validator(mode="before")
    @classmethod
    def _has_few_fields(cls, given: object) -> object:
        """Refuse a huge object at once, since an error for each of its fields would fill memory."""
        if isinstance(given, dict) and len(given) > _MOST_FIELDS:
            raise ValueError(f"has {len(given)} fields, and no request has so many")
        return given


def _too_large(limit: str) -> PydanticCustomError:
    return PydanticCustomError("too_large", "is past the limit of {limit}", {"limit": limit})


def _name(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError("must be one line of printable text, and not blank")
    return text.strip()


def check_script_key(key: str) -> str:
    if re.search(r"[\s?#\\]", key) or not key.isprintable():
        raise ValueError("must have no whitespace, backslash, query or fragment")
    if {"", ".", ".."} & set(key.split("/")) or len(key) > 500:
        raise ValueError("must be a path of at most 500 characters, with no empty or dot part")
    return key


def _uri(text: str) -> str:
    scheme, separator, rest = text.partition("://")
    uri = f"{scheme.lower()}{separator}{rest}"
    if in_s3 := _S3_URI.fullmatch(uri):
        check_script_key(in_s3[1])
    elif scheme.lower() == "store" and separator:
        check_script_key(rest)
    else:
        raise ValueError("must be s3://bucket/key, or store://key for an uploaded script")
    return uri


def _args(args: list[str]) -> list[str]:
    # The kernel counts one more byte for each argument, and refuses one of 128 KiB.
    if sum(len(arg.encode()) + 1 for arg in args) > limits.ARGS_BYTES:
        raise _too_large(limits.size_in_words(limits.ARGS_BYTES))
    if any("\0" in arg for arg in args):
        raise ValueError("no argument can hold a NUL character")
    return args


def _words(words: object) -> object:
    if isinstance(words, str):
        raise ValueError("must be a list of words like [python, job.py], since no shell reads it")
    if isinstance(words, list) and (not words or words[0] == ""):
        raise ValueError("must begin with a program's name")
    return words


def check_document(value: dict[str, Any]) -> dict[str, Any]:
    level: list[Any] = [value]
    for _ in range(limits.INPUT_DEPTH):
        children = (part.values() if isinstance(part, dict) else part for part in level)
        level = [c for each in children for c in each if isinstance(c, dict | list)]
    if level:
        raise _too_large(f"{limits.INPUT_DEPTH} levels deep")
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
        size = len(text.encode())
    except (ValueError, TypeError):
        raise ValueError("must be JSON: no NaN, no infinity, no half of a surrogate pair") from None
    if size > limits.INPUT_BYTES:
        raise _too_large(limits.size_in_words(limits.INPUT_BYTES))
    return value


def _requirement(text: str) -> str:
    try:
        return str(Requirement(text))
    except (ValueError, RecursionError):
        raise ValueError(f"{brief(text)} is not a requirement like requests>=2") from None


def _destination(text: str) -> str:
    if channel := re.fullmatch(rf"(?i:{CHANNEL_PREFIX}) ?({_CHANNEL_NAME})", text.strip()):
        return CHANNEL_PREFIX + channel[1]
    if "://" in text:
        raise ValueError("a URL is a secret: save it as a channel, and give channel:NAME here")
    if not _ADDRESS.fullmatch(text.strip()) or len(text) > 254:
        forms = "one plain address like name@example.com, or channel:NAME"
        raise ValueError(f"{brief(text)} is not {forms}")
    return text.strip()


def _instant(value: object) -> datetime:
    example = "like 2026-01-31T09:00:00Z"
    try:
        # In a query string, an unescaped plus arrives as a space.
        moment = value if isinstance(value, datetime) else read_timestamp(_plus(str(value)))
    except (ValueError, OverflowError):
        raise ValueError(f"{brief(value)} is not a time {example}") from None
    if moment.tzinfo is None:
        raise ValueError(f"needs an offset, {example} or with +02:00")
    if moment.year not in YEARS:
        raise ValueError(f"the year must be from {YEARS[0]} to {YEARS[-1]}")
    return moment.astimezone(UTC)


def _plus(text: str) -> str:
    return re.sub(r"(T[\d:.]+) (\d\d:\d\d)$", r"\1+\2", text[:100])


Name = Annotated[str, Field(max_length=200), AfterValidator(_name)]
Slug = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9 ._-]{0,199}$")]
PoolName = Slug
PoolSize = Annotated[int, Field(ge=1, le=10**6, strict=True)]
Uri = Annotated[str, Field(max_length=1024), AfterValidator(_uri)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)]
Args = Annotated[list[str], Field(fail_fast=True), AfterValidator(_args)]
Words = Annotated[Args, BeforeValidator(_words)]
ScriptKey = Annotated[str, AfterValidator(check_script_key)]
ProjectName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")]
Document = Annotated[dict[str, Any], AfterValidator(check_document)]
Dependency = Annotated[str, Field(max_length=1000), AfterValidator(_requirement)]
Destination = Annotated[str, AfterValidator(_destination)]
ChannelName = Annotated[str, Field(pattern=f"^{_CHANNEL_NAME}$")]
Instant = Annotated[datetime, BeforeValidator(_instant)]
Micros = Annotated[int, Field(ge=1, le=10**15)]
Seconds = Annotated[int, Field(ge=1, le=366 * 86400)]
