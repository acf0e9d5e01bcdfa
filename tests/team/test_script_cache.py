"""Reading scripts from S3."""

import time

import pytest

from tests.operations.tls import Authority
from tests.support.web import serving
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


async def test_a_server_that_is_busy_for_a_second_is_waited_for(read):
    asked = []

    def answer(path):
        asked.append(time.monotonic())
        return (503, b"") if asked[-1] < asked[0] + 1 else (200, b"echo")

    with serving(answer) as endpoint:
        assert await read("s3://bucket/job.sh", endpoint) == "echo"


@pytest.mark.parametrize(
    ("status", "fields", "said"),
    [
        (400, "<Code>ExpiredToken</Code>", "ExpiredToken"),
        (403, "<Code>InvalidAccessKeyId</Code>", "403 InvalidAccessKeyId"),
        (
            400,
            "<Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region>",
            "AuthorizationHeaderMalformed; the bucket is in the region eu-west-1",
        ),
        (301, "<Code>PermanentRedirect</Code>", "region"),
    ],
)
async def test_a_refusal_gives_its_cause_and_no_credentials(read, status, fields, said):
    body = f'<?xml version="1.0"?>\n<Error>{fields}<Token-0>hunter2</Token-0></Error>'.encode()
    with serving(lambda _: (status, body)) as endpoint, pytest.raises(StartFailure) as raised:
        await read("s3://bucket/job.sh", endpoint)
    assert said in str(raised.value) and "hunter2" not in str(raised.value)


async def test_a_private_authority_is_trusted_through_aws_ca_bundle(read, tmp_path, monkeypatch):
    authority = Authority(tmp_path / "tls")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(authority.root))
    with serving(lambda _: (200, b"echo"), authority.server_context()) as endpoint:
        assert await read("s3://bucket/job.sh", endpoint) == "echo"


async def test_a_cached_copy_that_was_damaged_is_read_again(s3, read, tmp_path):
    uri = s3.put(s3.create_bucket(), "job.sh", "echo")
    await read(uri)
    next(tmp_path.iterdir()).write_text("")
    assert await read(uri) == "echo"


async def test_unused_scripts_and_their_etags_are_forgotten(s3, tmp_path, monkeypatch):
    cache = scripts.ScriptCache(tmp_path, pool=None)
    with serving(lambda _: (200, b"echo")) as endpoint:
        await cache.from_s3(Storage(endpoint=endpoint), "s3://bucket/job.sh")
    await cache.tidy()
    assert cache._etags and list(tmp_path.iterdir())
    monkeypatch.setattr(scripts, "_KEPT_SECONDS", -1)
    await cache.tidy()
    assert not (cache._etags or list(tmp_path.iterdir()))
