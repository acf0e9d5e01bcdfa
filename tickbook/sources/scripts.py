"""Reads scripts, modules and bundles from S3 and the store, through a cache on disk."""

import asyncio
import hashlib
import tempfile
import time
from collections.abc import AsyncIterable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from tickbook.core.identity import Storage
from tickbook.core.limits import MIB, SCRIPT_BYTES, size_in_words
from tickbook.files import make_folder, remove_tree, remove_unused
from tickbook.runner.failure import StartFailure
from tickbook.sources import s3
from tickbook.store import catalog, projects
from tickbook.store.database import Pool, persistently

_KEPT_SECONDS = 2 * 3600


class Cached(NamedTuple):
    path: Path
    sha256: str


@dataclass
class _Entry:
    fingerprint: tuple[int, int]
    used_at: float = field(default_factory=time.monotonic)


class _Tagged(NamedTuple):
    etag: str
    cached: Cached
    seen_at: float


class ScriptCache:
    """Trusts only the files that this process wrote, and only while they are unchanged."""

    def __init__(self, folder: Path, pool: Pool) -> None:
        self._folder = folder
        self._pool = pool
        self._entries: dict[str, _Entry] = {}
        self._etags: dict[tuple[Storage, str], _Tagged] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        s3.forget_ambient_credentials()

    async def from_store(self, org_id: str, sha256: str) -> Cached:
        return await self._stored(sha256, lambda: catalog.read_blob(self._pool, org_id, sha256))

    async def bundle(self, org_id: str, project: str, sha256: str) -> Cached:
        pool = self._pool
        return await self._stored(
            sha256, lambda: projects.read_bundle(pool, org_id, project, sha256)
        )

    async def _stored(self, sha256: str, read: Callable[[], AsyncIterable[bytes]]) -> Cached:
        cached = Cached(self._folder / sha256, sha256)
        async with self._locks.setdefault(sha256, asyncio.Lock()):
            if self.holds(cached) or cached == await persistently(lambda: self._keep(read())):
                return cached
        raise StartFailure("script_unreadable", "it was replaced while it was being read")

    async def from_s3(self, storage: Storage, uri: str) -> Cached:
        """Always asks the server, so that an overwrite or a lost right shows at once."""
        try:
            return await self._download(storage, uri)
        except Exception as error:  # Some of obstore's errors have no class of their own.
            from_our_disk = isinstance(error, OSError) and error.errno is not None
            if from_our_disk or isinstance(error, StartFailure):
                raise
            raise s3.failure(error, storage, uri) from None

    def holds(self, cached: Cached) -> bool:
        entry = self._entries.get(cached.sha256)
        with suppress(OSError):
            if entry and entry.fingerprint == _fingerprint(cached.path):
                entry.used_at = time.monotonic()
                return True
        return False

    async def tidy(self) -> None:
        oldest = time.monotonic() - _KEPT_SECONDS
        kept = self._entries = {n: e for n, e in self._entries.items() if e.used_at > oldest}
        self._etags = {key: tag for key, tag in self._etags.items() if tag.seen_at > oldest}
        await asyncio.to_thread(remove_unused, self._folder, "*", _KEPT_SECONDS, kept)

    async def _download(self, storage: Storage, uri: str) -> Cached:
        known = self._etags.get((storage, uri))
        known = known if known and self.holds(known.cached) else None
        reply = await s3.get(storage, uri, known.etag if known else None)
        if reply is None:
            assert known
            etag, cached = known.etag, known.cached
        elif reply.meta["size"] > SCRIPT_BYTES:
            limit = size_in_words(SCRIPT_BYTES)
            raise StartFailure("script_too_large", f"{uri} is past the limit of {limit}")
        else:
            etag = reply.meta["e_tag"] or ""
            cached = await self._keep(reply.stream(min_chunk_size=MIB))
        self._etags[storage, uri] = _Tagged(etag, cached, time.monotonic())
        return cached

    async def _keep(self, chunks: AsyncIterable[bytes]) -> Cached:
        digest = hashlib.sha256()
        make_folder(self._folder)
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            draft = Path(folder, "draft")
            with draft.open("wb") as file:
                async for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
            cached = Cached(self._folder / digest.hexdigest(), digest.hexdigest())
            if cached.path.is_dir():
                remove_tree(cached.path)
            self._entries[cached.sha256] = _Entry(_fingerprint(draft.replace(cached.path)))
        return cached


def _fingerprint(file: Path) -> tuple[int, int]:
    """Any write to the file, and any change of its mode, changes this."""
    status = file.stat()
    return status.st_size, status.st_ctime_ns
