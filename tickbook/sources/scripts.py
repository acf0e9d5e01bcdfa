"""Reads scripts from S3 and from the script store, through a cache on the runner's disk."""

import asyncio
import hashlib
import os
import re
import tempfile
from collections.abc import AsyncIterable
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary

from tickbook.core.identity import Storage
from tickbook.core.limits import SCRIPT_BYTES, size_in_words
from tickbook.core.recipe import S3_SCHEME
from tickbook.executors.local.folders import remove_unused
from tickbook.runner.failure import StartFailure
from tickbook.store import catalog
from tickbook.store.database import Pool, persistently

if TYPE_CHECKING:
    from obstore.store import S3Config, S3Store

_KEPT_SECONDS = 2 * 3600


class Cached(NamedTuple):
    path: Path
    sha256: str


class ScriptCache:
    def __init__(self, folder: Path, pool: Pool) -> None:
        self._folder = folder
        self._pool = pool
        self._etags: dict[tuple[Storage, str], tuple[str, Cached]] = {}
        self._turns: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        folder.mkdir(parents=True, exist_ok=True)
        # obstore reads these, and a script must be read with its identity's credentials alone.
        for name in list(os.environ):
            if name.startswith("AWS_") and name != "AWS_CA_BUNDLE":
                del os.environ[name]

    async def from_store(self, org_id: str, sha256: str) -> Cached:
        cached = Cached(self._folder / sha256, sha256)
        async with self._turns.setdefault(sha256, asyncio.Lock()):
            if _touch(cached) or cached == await persistently(
                lambda: self._keep(catalog.read_blob(self._pool, org_id, sha256))
            ):
                return cached
        raise StartFailure("script_unreadable", "it was replaced while it was being read")

    async def from_s3(self, storage: Storage, uri: str) -> Cached:
        """Always asks the server, so an overwrite or a lost right shows at once."""
        from obstore import exceptions

        try:
            return await self._download(storage, uri)
        except (FileNotFoundError, exceptions.NotFoundError):
            raise StartFailure("script_missing", f"{uri} does not exist (404)") from None
        except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError):
            whose = "the identity's" if storage.access_key_id else "an identity with no"
            raise StartFailure(
                "script_unreadable", f"access to {uri} was denied (403) to {whose} credentials"
            ) from None
        except (StartFailure, OSError):
            raise
        except Exception as error:  # obstore's panics, as on a malformed endpoint, have no class.
            # The body of an error may echo the request's credentials.
            summary = re.split(r"<|\n", str(error))[0]
            raise StartFailure("script_unreadable", f"cannot read {uri}: {summary}") from None

    def tidy(self) -> None:
        remove_unused(self._folder, "*", _KEPT_SECONDS)

    async def _download(self, storage: Storage, uri: str) -> Cached:
        from obstore.exceptions import NotModifiedError

        bucket, _, key = uri.removeprefix(S3_SCHEME).partition("/")
        known = self._etags.get((storage, uri))
        known = known if known and _touch(known[1]) else None
        try:
            reply = await _bucket(storage, bucket).get_async(
                key, options={"if_none_match": known[0]} if known else {}
            )
        except NotModifiedError:
            assert known
            return known[1]
        if reply.meta["size"] > SCRIPT_BYTES:
            limit = size_in_words(SCRIPT_BYTES)
            raise StartFailure("script_too_large", f"{uri} is past the limit of {limit}")
        etag = reply.meta["e_tag"]
        cached = await self._keep(reply.stream(min_chunk_size=2**20))
        if etag:
            self._etags[storage, uri] = etag, cached
        return cached

    async def _keep(self, chunks: AsyncIterable[bytes]) -> Cached:
        digest = hashlib.sha256()
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            draft = Path(folder, "draft")
            with draft.open("wb") as file:
                async for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
                file.flush()
                # Its name vouches for its content, also after a power cut.
                await asyncio.to_thread(os.fsync, file.fileno())
            return Cached(draft.replace(self._folder / digest.hexdigest()), digest.hexdigest())


def _touch(cached: Cached) -> bool:
    try:
        os.utime(cached.path)
    except FileNotFoundError:
        return False
    return True


@lru_cache(maxsize=256)
def _bucket(storage: Storage, bucket: str) -> "S3Store":
    from obstore.store import S3Store

    # With neither keys nor an unsigned mode, obstore would ask a metadata service.
    config: S3Config = {"region": storage.region or "us-east-1", "skip_signature": True}
    if storage.access_key_id and storage.secret_access_key:
        config["access_key_id"] = storage.access_key_id
        config["secret_access_key"] = storage.secret_access_key
        config["skip_signature"] = False
    if storage.session_token:
        config["session_token"] = storage.session_token
    if storage.endpoint:
        config["endpoint"] = storage.endpoint
    return S3Store(
        bucket,
        config=config,
        client_options={"allow_http": True, "timeout": "1h", "read_timeout": "30s"},
        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=20)},
    )
