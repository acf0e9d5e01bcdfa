"""The signing keys. They lie encrypted in the database, so every process sees a rotation."""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tickbook.core.errors import Invalid
from tickbook.home import Home
from tickbook.receipts.envelope import Signer
from tickbook.settings import Settings
from tickbook.store.database import Connection, Pool, Sql, take_turns, transaction
from tickbook.store.vault import Vault, create_secret, read_secret

CURRENT_KEY_ID = "(SELECT id FROM signing_keys ORDER BY n DESC LIMIT 1)"


class Keyring:
    def __init__(self, vault: Vault) -> None:
        self.vault = vault
        self._signer: Signer | None = None

    async def signer(self, sql: Sql, current_id: str | None = None) -> Signer:
        """The newest key. A caller that has just read its id saves the query."""
        if self._signer and self._signer.key_id == current_id:
            return self._signer
        (row,) = await sql.fetch(f"SELECT id, sealed FROM signing_keys WHERE id = {CURRENT_KEY_ID}")
        try:
            private = self.vault.decrypt(row["sealed"], row["id"])
        except InvalidTag:
            raise Invalid(
                "this is not the key that the database was set up with; "
                "copy secret.key from the first machine, or set TICKBOOK_SECRET_KEY",
                field="secret_key",
            ) from None
        self._signer = Signer(Ed25519PrivateKey.from_private_bytes(private))
        return self._signer

    async def rotate(self, connection: Connection) -> Signer:
        key = Ed25519PrivateKey.generate()
        signer = Signer(key)
        await take_turns(connection, "signing keys")
        await connection.execute("UPDATE signing_keys SET sealed = NULL")
        await connection.execute(
            "INSERT INTO signing_keys (id, public_pem, sealed) VALUES ($1, $2, $3)",
            signer.key_id,
            signer.public_pem,
            self.vault.encrypt(key.private_bytes_raw(), signer.key_id),
        )
        return signer


async def open_keyring(pool: Pool, home: Home, settings: Settings) -> Keyring:
    """Make a new database's keys, or prove by opening its signing key that the secret is right."""
    async with transaction(pool) as connection:
        await take_turns(connection, "signing keys")
        is_new = await connection.fetchval(f"SELECT {CURRENT_KEY_ID}") is None
        if is_new:
            create_secret(home, settings)
        keyring = Keyring(Vault(read_secret(home, settings)))
        if is_new:
            await keyring.rotate(connection)
        await keyring.signer(connection)
    return keyring


async def public_pem(sql: Sql) -> str:
    """Every public key there has been, newest first."""
    rows = await sql.fetch("SELECT public_pem FROM signing_keys ORDER BY n DESC")
    return "".join(row["public_pem"] for row in rows)
