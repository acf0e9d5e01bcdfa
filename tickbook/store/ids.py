"""Random ids that say what they name."""

import secrets
from base64 import b32encode


def new_id(prefix: str) -> str:
    return f"{prefix}_{b32encode(secrets.token_bytes(10)).decode().lower()}"


def new_journal_id(*, direct: bool) -> str:
    """A direct run has a journal of its own, which is a schedule in all but name."""
    return new_id("dir" if direct else "sch")


def is_direct(journal_id: str) -> bool:
    return journal_id.startswith("dir_")
