"""The one secret that the service's processes share, and what is derived from it."""

import contextlib
import os
import secrets

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from tickbook.core.errors import Invalid, NotFound
from tickbook.home import Home, write_private
from tickbook.settings import Settings

_NONCE_BYTES = 12
_SHORTEST_SECRET = 32


class Vault:
    def __init__(self, secret: str) -> None:
        if len(secret) < _SHORTEST_SECRET:
            raise Invalid(f"needs at least {_SHORTEST_SECRET} characters", field="secret_key")
        self.secret = secret
        self._cipher = AESGCM(self.key_for("encryption"))

    def key_for(self, purpose: str) -> bytes:
        return HKDF(SHA256(), length=32, salt=None, info=purpose.encode()).derive(
            self.secret.encode()
        )

    def encrypt(self, plain: bytes, owner: str) -> bytes:
        """Encrypt, bound to the row that holds it, so that it cannot be moved to another."""
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, owner.encode())

    def decrypt(self, encrypted: bytes, owner: str) -> bytes:
        return self._cipher.decrypt(
            encrypted[:_NONCE_BYTES], encrypted[_NONCE_BYTES:], owner.encode()
        )


def read_secret(home: Home, settings: Settings) -> str:
    if settings.secret_key:
        return settings.secret_key.get_secret_value().strip()
    if not home.secret_key_file.exists():
        raise NotFound(
            f"{home.secret_key_file} is missing, and no new key could open the database: copy it "
            "from the first machine or from where you keep it, set TICKBOOK_SECRET_KEY, or go "
            "back to a backup with `tickbook restore FILE --replace`"
        )
    return home.secret_key_file.read_text(encoding="utf-8-sig").strip()


def create_secret(home: Home, settings: Settings) -> None:
    """Write a secret key, unless there is one. This is only for a database that has used none."""
    if not settings.secret_key and not home.secret_key_file.exists():
        home.create()
        with contextlib.suppress(FileExistsError):  # Another process was first.
            write_private(home.secret_key_file, secrets.token_hex(32) + "\n", replace=False)
