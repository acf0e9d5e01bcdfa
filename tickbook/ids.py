"""Random ids that say what they name."""

import secrets
from base64 import b32encode


def new_id(prefix: str) -> str:
    return f"{prefix}_{b32encode(secrets.token_bytes(10)).decode().lower()}"
