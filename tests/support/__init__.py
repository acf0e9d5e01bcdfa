"""Real servers for the tests: Tickbook's own stack, S3 and SMTP."""

from tests.support.s3 import S3, Credentials
from tests.support.smtp import Smtp
from tests.support.stack import Stack
from tests.support.waiting import wait_for

__all__ = ["S3", "Credentials", "Smtp", "Stack", "wait_for"]
