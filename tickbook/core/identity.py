"""What an identity holds for its runs."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from pydantic import Field

from tickbook.core.values import Value

_SHORTEST_MASKED = 4


class Storage(Value):
    endpoint: str | None = None
    region: str | None = None
    access_key_id: str | None = Field(default=None, repr=False)
    secret_access_key: str | None = Field(default=None, repr=False)
    session_token: str | None = Field(default=None, repr=False)

    def as_variables(self) -> dict[str, str]:
        variables = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_REGION": self.region,
            "AWS_DEFAULT_REGION": self.region,
            "AWS_ACCESS_KEY_ID": self.access_key_id,
            "AWS_SECRET_ACCESS_KEY": self.secret_access_key,
            "AWS_SESSION_TOKEN": self.session_token,
        }
        return {name: value for name, value in variables.items() if value}


class Secrets(Value):
    storage: Storage = Storage()
    connections: dict[str, Any] = Field(default={}, repr=False)

    def words(self) -> list[str]:
        """What must be masked: each key, each text in a connection, and a URL's password."""
        storage = self.storage
        keys = [storage.access_key_id, storage.secret_access_key, storage.session_token]
        words = set(_texts([keys, self.connections]))
        return sorted(word for word in words if len(word) >= _SHORTEST_MASKED)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
        with suppress(ValueError):
            if password := urlsplit(value).password:
                yield unquote(password)
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)
