"""Remembers what a request did, in the transaction that did it, for a day."""

from tickbook.core.errors import Invalid
from tickbook.store.database import Connection, Sql


async def begin(
    connection: Connection, org_id: str, identity_id: str, key: str, request_sha256: bytes
) -> bytes | None:
    """Return the result of an earlier request with this key, waiting for it if need be."""
    (row,) = await connection.fetch(
        """INSERT INTO idempotent_requests VALUES ($1, $2, $3, $4)
           ON CONFLICT (identity_id, key) DO UPDATE SET key = $3
           RETURNING request_sha256, sealed_result""",
        org_id,
        identity_id,
        key,
        request_sha256,
    )
    if row["request_sha256"] != request_sha256:
        reused = "this key was used for a different request"
        raise Invalid(reused, code="idempotency_key_reused", field="Idempotency-Key")
    result: bytes | None = row["sealed_result"]
    return result


async def finish(connection: Connection, identity_id: str, key: str, encrypted: bytes) -> None:
    await connection.execute(
        "UPDATE idempotent_requests SET sealed_result = $3 WHERE identity_id = $1 AND key = $2",
        identity_id,
        key,
        encrypted,
    )


async def drop_expired(sql: Sql) -> None:
    await sql.execute("DELETE FROM idempotent_requests WHERE created_at < now() - interval '1 day'")
