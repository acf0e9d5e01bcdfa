"""The public keys that this home trusts, for `verify` with no `--key`."""

import re
from pathlib import Path

from tickbook.home import Home, write_private

_PEM = re.compile(r"-----BEGIN PUBLIC KEY-----.+?-----END PUBLIC KEY-----", re.DOTALL)


def trusted_keys_file(home: Home) -> Path:
    return home.path / "trusted-keys.pem"


def pin(home: Home, pem: str) -> bool:
    """Add the keys to those that are trusted, and say whether any was new."""
    file = trusted_keys_file(home)
    known = file.read_text() if file.exists() else ""
    new = [f"{key}\n" for key in _PEM.findall(pem) if key not in known]
    if new:
        home.create()
        write_private(file, "".join([*new, known]))
    return bool(new)
