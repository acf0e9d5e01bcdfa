"""The test servers refuse and record as real ones do; other tests' verdicts rest on that."""

import smtplib

import pytest
from obstore.exceptions import PermissionDeniedError
from obstore.store import S3Store

from tests.support import Credentials


def read(s3, credentials, bucket):
    store = S3Store(
        bucket,
        endpoint=s3.endpoint,
        region=s3.region,
        access_key_id=credentials.access_key_id,
        secret_access_key=credentials.secret_access_key,
        client_options={"allow_http": True},
    )
    return bytes(store.get("jobs/a.py").bytes())


def test_s3_serves_only_those_with_the_right_and_the_secret(s3):
    ours, theirs = s3.create_bucket(), s3.create_bucket()
    for bucket in (ours, theirs):
        s3.put(bucket, "jobs/a.py", "print(1)")
    reader = s3.create_user(read=[ours])
    s3.forbid(theirs)

    assert read(s3, reader, ours) == read(s3, s3.owner, ours) == b"print(1)"
    for credentials, bucket in [
        (reader, theirs),
        (s3.owner, theirs),
        (Credentials(reader.access_key_id, "mistyped"), ours),
    ]:
        with pytest.raises(PermissionDeniedError, match="403"):
            read(s3, credentials, bucket)


def test_smtp_keeps_mail_by_recipient(smtp):
    with smtplib.SMTP(smtp.url.removeprefix("smtp://")) as client:
        client.sendmail("a@example.com", ["kept@example.com"], "Subject: Hello\n\nText")

    assert [mail["Subject"] for mail in smtp.mail_to("kept@example.com")] == ["Hello"]
    assert smtp.mail_to("nobody-else@example.com") == []
