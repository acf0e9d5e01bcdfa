"""Reading scripts from S3."""

import pytest

from tickbook.core.identity import Storage
from tickbook.runner.failure import StartFailure
from tickbook.sources import scripts


@pytest.fixture
def read(s3, tmp_path):
    cache = scripts.ScriptCache(tmp_path, pool=None)
    keys = {name: getattr(s3.owner, name) for name in ("access_key_id", "secret_access_key")}

    async def text_of(uri, endpoint=s3.endpoint):
        return (await cache.from_s3(Storage(endpoint=endpoint, **keys), uri)).path.read_text()

    return text_of


@pytest.mark.parametrize("key", ["job.sh", "day=1/ü+%20[1].sh"])
async def test_each_read_shows_what_the_bucket_holds_now(s3, read, key):
    bucket = s3.create_bucket()
    for text in ("first", "first", "second"):
        uri = s3.put(bucket, key, text)
        assert await read(uri) == text
    s3.delete(bucket, key)
    with pytest.raises(StartFailure, match=r"^script_missing"):
        await read(uri)


async def test_an_object_past_the_limit_is_not_downloaded(s3, read, tmp_path, monkeypatch):
    monkeypatch.setattr(scripts, "SCRIPT_BYTES", 1024)
    with pytest.raises(StartFailure, match=r"^script_too_large.* 1 KiB"):
        await read(s3.put(s3.create_bucket(), "job.sh", bytes(1025)))
    assert not list(tmp_path.iterdir())


async def test_a_malformed_endpoint_is_a_failed_start(s3, read):
    with pytest.raises(StartFailure, match=r"^script_unreadable"):
        await read("s3://bucket/job.sh", f"{s3.endpoint}:x")
