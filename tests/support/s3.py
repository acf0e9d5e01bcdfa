"""An S3 server that checks signatures and rights, so that its 403s are real."""

import json
import subprocess
import sys
import uuid
from contextlib import suppress
from dataclasses import dataclass

import boto3
import httpx

from tests.support.waiting import wait_for
from tickbook.stack.network import LOOPBACK, free_port

REGION = "us-east-1"


@dataclass(frozen=True)
class Credentials:
    access_key_id: str
    secret_access_key: str
    user: str = ""


class S3:
    """`owner` may do anything; the shared stack's first owner has those credentials."""

    region = REGION

    def __init__(self, log_file):
        port = free_port()
        self.endpoint = f"http://{LOOPBACK}:{port}"
        with log_file.open("wb") as log:
            self._server = subprocess.Popen(
                [sys.executable, "-m", "moto.server", "-H", LOOPBACK, "-p", str(port)],
                stdout=log,
                stderr=log,
            )
        self._session = boto3.Session(region_name=REGION)

    def start(self):
        with httpx.Client(base_url=f"{self.endpoint}/moto-api", trust_env=False) as control:

            def answers():
                with suppress(httpx.TransportError):
                    return control.get("/data.json").is_success

            wait_for(answers, 60)
            self._iam = self.client(Credentials("unchecked", "unchecked"), "iam")
            self.owner = self._user_with([{"Effect": "Allow", "Action": "*", "Resource": "*"}])
            # The body is how many more calls may pass unchecked.
            control.post("/reset-auth", content="0").raise_for_status()
        self._iam = self.client(self.owner, "iam")
        self._s3 = self.client(self.owner)
        return self

    def close(self):
        self._server.kill()
        self._server.wait()

    @property
    def env(self):
        """The settings that give a stack's first owner these rights."""
        return {
            "TICKBOOK_S3_ENDPOINT": self.endpoint,
            "TICKBOOK_S3_REGION": REGION,
            "TICKBOOK_S3_ACCESS_KEY_ID": self.owner.access_key_id,
            "TICKBOOK_S3_SECRET_ACCESS_KEY": self.owner.secret_access_key,
        }

    def client(self, credentials, service="s3"):
        return self._session.client(
            service,
            endpoint_url=self.endpoint,
            aws_access_key_id=credentials.access_key_id,
            aws_secret_access_key=credentials.secret_access_key,
        )

    def create_bucket(self, name=None):
        name = name or f"bucket-{uuid.uuid4().hex[:12]}"
        self._s3.create_bucket(Bucket=name)
        return name

    def put(self, bucket, key, body):
        """Store text or bytes, and return the object's URI."""
        self._s3.put_object(Bucket=bucket, Key=key, Body=body)
        return f"s3://{bucket}/{key}"

    def delete(self, bucket, key):
        self._s3.delete_object(Bucket=bucket, Key=key)

    def forbid(self, bucket):
        """Take from the owner the right to read the objects in a bucket."""
        denial = {"Effect": "Deny", "Action": "s3:GetObject", "Resource": _arns([bucket])}
        self._add_policy(self.owner.user, [denial])

    def create_user(self, *, read=(), write=()):
        """Credentials that can read the buckets in `read`, and do anything to those in `write`."""
        rights = [(["s3:Get*", "s3:Head*", "s3:List*"], read), (["s3:*"], write)]
        return self._user_with(
            [
                {"Effect": "Allow", "Action": actions, "Resource": _arns(buckets)}
                for actions, buckets in rights
                if buckets
            ]
        )

    def _user_with(self, statements):
        name = uuid.uuid4().hex
        self._iam.create_user(UserName=name)
        if statements:
            self._add_policy(name, statements)
        key = self._iam.create_access_key(UserName=name)["AccessKey"]
        return Credentials(key["AccessKeyId"], key["SecretAccessKey"], name)

    def _add_policy(self, user, statements):
        self._iam.put_user_policy(
            UserName=user,
            PolicyName=uuid.uuid4().hex,
            PolicyDocument=json.dumps({"Version": "2012-10-17", "Statement": statements}),
        )


def _arns(buckets):
    return [f"arn:aws:s3:::{bucket}{objects}" for bucket in buckets for objects in ("", "/*")]
