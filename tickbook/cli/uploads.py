"""Uploads local scripts in such an order that a refused change overwrites none of them."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import IO

from tickbook.cli.client import Client, Refused, segment
from tickbook.cli.exits import StillQueued
from tickbook.cli.output import Json
from tickbook.core.errors import Forbidden, Invalid, TickbookError, TooLarge
from tickbook.core.limits import SCRIPT_BYTES, size_in_words

_STORE = "store://"


@dataclass(frozen=True)
class LocalScript:
    name: str
    source: Path | bytes

    @classmethod
    def at(cls, path: Path) -> "LocalScript":
        if not path.is_file():
            raise Invalid(f"{path} is not a file", field="script")
        if path.stat().st_size > SCRIPT_BYTES:
            raise TooLarge(f"{path} is past the limit of {size_in_words(SCRIPT_BYTES)}")
        return cls(re.sub(r"[^\w.-]+", "-", path.name), path)

    def open(self) -> IO[bytes]:
        return self.source.open("rb") if isinstance(self.source, Path) else BytesIO(self.source)

    @property
    def size_bytes(self) -> int:
        return self.source.stat().st_size if isinstance(self.source, Path) else len(self.source)

    def sha256(self) -> str:
        if isinstance(self.source, bytes):
            return hashlib.sha256(self.source).hexdigest()
        with self.source.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def put(self, client: Client, key: str, *, take_over: bool = False) -> Json:
        with self.open() as file:
            return client.call("PUT", _path_of(key), file, take_over=take_over)


def script_named(text: str, folder: Path = Path()) -> str | LocalScript:
    """Return a URI unchanged, and take anything else for a local file."""
    return text if "://" in text else LocalScript.at(folder / text)


@dataclass(frozen=True)
class Upload:
    kind: str
    owner: str
    key: str
    script: LocalScript
    overwrites: bool


class Uploads:
    """Gives each owner (a schedule, a workflow or a run) its own keys in the script store.

    A key has a random part, because a rename frees the owner's name for another. An owner keeps its
    key while the file's name is the same, so new content is an overwrite and starts no epoch.
    """

    def __init__(self, client: Client, kind: str, *, take_over: bool = False) -> None:
        self.planned: list[Upload] = []
        self._client = client
        self._kind = kind
        self._take_over = take_over
        self._digests: dict[str, str] | None = None
        self._users: Counter[str] = Counter()

    def plan(self, body: Json, current: Json | None = None) -> None:
        """Put a URI in the place of each local script in the body's definition."""
        owner = str(body.get("name") or (current or {}).get("name") or "direct")
        before = dict(_script_parts(current or {}))
        for role, part in _script_parts(body):
            if not isinstance(script := part.get("uri"), LocalScript):
                continue
            uri = before.get(role, {}).get("uri", "")
            if current and self._is_own(uri, script):
                if self._stored_digests().get(uri) != script.sha256():
                    if not self._take_over:
                        self._check_may_overwrite(body, current)
                    self.planned.append(
                        Upload(self._kind, owner, uri.removeprefix(_STORE), script, True)
                    )
            else:
                folder = re.sub(r"[^a-z0-9]+", "-", owner.lower())[:40].strip("-")
                key = f"{self._kind}/{folder}-{os.urandom(4).hex()}/{script.name}"
                self.planned.append(Upload(self._kind, owner, key, script, False))
                uri = _STORE + key
            part["uri"] = uri

    @contextmanager
    def around_change(self, *, take_over: bool = False) -> Iterator[None]:
        """Upload to new keys before the change, and overwrite old ones once it is accepted."""
        fresh = [upload for upload in self.planned if not upload.overwrites]
        try:
            for upload in fresh:
                upload.script.put(self._client, upload.key)
            yield
        except Refused:
            for upload in fresh:
                with suppress(TickbookError):
                    self._client.call("DELETE", _path_of(upload.key))
            raise
        except StillQueued:
            self._overwrite(take_over)
            raise
        self._overwrite(take_over)

    def _overwrite(self, take_over: bool) -> None:
        for upload in self.planned:
            if upload.overwrites:
                upload.script.put(self._client, upload.key, take_over=take_over)

    def _is_own(self, uri: str, script: LocalScript) -> bool:
        shape = rf"{_STORE}{self._kind}/[a-z0-9-]*-[0-9a-f]{{8}}/{re.escape(script.name)}"
        if not re.fullmatch(shape, uri):
            return False
        if not self._users:
            users = [*self._client.all("/schedules"), *self._client.all("/workflows")]
            self._users.update(p.get("uri", "") for user in users for _, p in _script_parts(user))
        return self._users[uri] == 1

    def _stored_digests(self) -> dict[str, str]:
        if self._digests is None:
            self._digests = {each["uri"]: each["sha256"] for each in self._client.all("/scripts")}
        return self._digests

    def _check_may_overwrite(self, body: Json, current: Json) -> None:
        """Check this first, because the API would refuse only after the change had been made."""
        if "run_as" not in current:
            return
        wanted = segment(str(body.get("run_as") or current["run_as"]))
        identity = self._client.get(f"/identities/{wanted}")
        if identity["kind"] == "person" and identity["id"] != self._client.get("/me")["id"]:
            raise Forbidden(
                f"{current['name']} runs as {identity['name']}; to change its script, take it "
                "over by setting run_as to `me` or to a service identity"
            )


def _script_parts(body: Json) -> Iterable[tuple[str, Json]]:
    if isinstance(definition := body.get("definition"), dict):
        yield "main", definition
        if isinstance(deliver := definition.get("deliver"), dict):
            yield "deliver", deliver


def _path_of(key: str) -> str:
    return f"/scripts/{segment(key, safe='/')}"
