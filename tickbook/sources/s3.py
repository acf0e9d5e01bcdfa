"""Downloads from S3 with an identity's credentials, and explains why a download failed."""

import os
import re
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from tickbook.core.identity import Storage
from tickbook.core.recipe import S3_SCHEME
from tickbook.runner.failure import StartFailure

if TYPE_CHECKING:
    from obstore import GetResult
    from obstore.store import ClientConfig, S3Config, S3Store


async def get(storage: Storage, uri: str, unless_etag: str | None) -> "GetResult | None":
    """None if the object still has that ETag."""
    from obstore.exceptions import NotModifiedError

    bucket, _, key = uri.removeprefix(S3_SCHEME).partition("/")
    try:
        return await _bucket(storage, bucket).get_async(
            key, options={"if_none_match": unless_etag} if unless_etag else {}
        )
    except NotModifiedError:
        return None


def failure(error: Exception, storage: Storage, uri: str) -> StartFailure:
    """Quotes only S3's code and region, since the rest of its reply may echo the credentials."""
    from obstore import exceptions

    text = str(error)
    code = f" {found[1]}" if (found := re.search(r"<Code>([\w.]+)<", text)) else ""
    if isinstance(error, FileNotFoundError | exceptions.NotFoundError):
        return StartFailure("script_missing", f"{uri} does not exist (404)")
    if isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError):
        whose = "the identity's" if storage.access_key_id else "an identity with no"
        detail = f"access to {uri} was denied (403{code}) to {whose} credentials"
        return StartFailure("script_unreadable", detail)
    summary = re.split(r"<|\n", text)[0].rstrip()
    region = re.search(r"<Region>([\w-]+)<", text)
    remedy = f"; the bucket is in the region {region[1]}" if region else ""
    return StartFailure("script_unreadable", f"cannot read {uri}: {summary}{code}{remedy}")


def forget_ambient_credentials() -> None:
    """obstore reads `AWS_*` variables, and a script must be read with its identity's alone."""
    for name in list(os.environ):
        if name.startswith("AWS_") and name != "AWS_CA_BUNDLE":
            del os.environ[name]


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
    client: ClientConfig = {"allow_http": True, "timeout": "1h", "read_timeout": "30s"}
    if bundle := os.environ.get("AWS_CA_BUNDLE"):
        try:
            client["root_certificate"] = Path(bundle).read_bytes()
        except OSError as error:
            detail = f"cannot read the worker's AWS_CA_BUNDLE, {bundle}: {error.strerror}"
            raise StartFailure("script_unreadable", detail) from None
    return S3Store(
        bucket,
        config=config,
        client_options=client,
        # The count is high so that only the time ends the retries.
        retry_config={
            "max_retries": 1000,
            "retry_timeout": timedelta(seconds=20),
            "backoff": {
                "init_backoff": timedelta(milliseconds=100),
                "max_backoff": timedelta(seconds=2),
                "base": 2,
            },
        },
    )
