"""What an identity holds for its runs, and which of those values are secret."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from pydantic import Field

from tickbook.core.values import Value

_PLAIN_ENDINGS = frozenset(
    {"host", "hosts", "hostname", "port", "user", "username", "database", "db", "dbname"}
    | {"schema", "region", "bucket", "timeout", "sslmode"}
)
"""A key is plain if its last word is one of these, as in `db_host`, `dbHost` and `PGHOST`."""
_PLAIN_KEYS = frozenset(
    {"account", "catalog", "charset", "dataset", "driver", "location", "project", "project_id"}
    | {"protocol", "role", "scheme", "table", "timezone", "type", "warehouse", "api_version"}
)
"""These are plain only as whole keys: a `service_account`, for one, is a credential."""

_WORD_BREAK = re.compile(r"[\s.-]|(?<=[a-z])(?=[A-Z])")
_ORIGIN = re.compile(r"[a-z][a-z\d+.-]*://([\w.-]+|\[[\da-f:.]+\])(:\d+)?/?", re.IGNORECASE)
_PASSWORDS = (
    re.compile(r"://[^\s:/]*:(\S+)@"),
    re.compile(r"(?:password|pwd)=('[^']+'|[^\s;&]+)", re.IGNORECASE),
)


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
    env: dict[str, str] = Field(default={}, repr=False)
    plain: list[str] = []
    """Keys whose values are no secret, beyond the usual ones."""

    def words(self) -> list[str]:
        """The texts that must be masked."""
        storage = self.storage
        sources: list[object] = [
            [storage.access_key_id, storage.secret_access_key, storage.session_token],
            # A connection's name is not a key: one called `database` may well be a credential.
            list(self.connections.values()),
            self.env,
        ]
        return sorted(set(self._secrets_in(sources, plain=False)))

    def _secrets_in(self, value: object, *, plain: bool) -> Iterator[str]:
        if isinstance(value, dict):
            for key, inner in value.items():
                yield from self._secrets_in(inner, plain=self._is_plain(key))
        elif isinstance(value, list):
            for inner in value:
                yield from self._secrets_in(inner, plain=plain)
        elif isinstance(value, str):
            if not (plain or _ORIGIN.fullmatch(value)):
                yield value
            yield from _passwords_in(value)
            # A key file is often pasted as text, and a script then handles its fields one by one.
            if value.lstrip().startswith("{"):
                with suppress(ValueError, RecursionError):
                    yield from self._secrets_in(json.loads(value), plain=plain)
        elif type(value) in (int, float) and not plain:
            yield str(value)

    def _is_plain(self, key: str) -> bool:
        name = _WORD_BREAK.sub("_", key).lower()
        return (
            name in _PLAIN_KEYS
            or name.rpartition("_")[2].removeprefix("pg") in _PLAIN_ENDINGS
            or key.lower() in map(str.lower, self.plain)
        )


def _passwords_in(text: str) -> Iterator[str]:
    """The passwords inside a URL or a connection string, as written and as decoded."""
    for pattern in _PASSWORDS:
        for password in pattern.findall(text):
            yield password
            yield unquote(password.strip("'"))
