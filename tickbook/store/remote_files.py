"""The files that pass between a remote run and its worker. They hold secrets, so are encrypted."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal

from tickbook.core.limits import MIB
from tickbook.store.database import Connection, Sql
from tickbook.store.vault import Vault

Name = Literal["materials", "deliver-input", "output"]


async def put_part(
    sql: Sql, vault: Vault, run_id: str, name: Name, place: int, part: bytes
) -> None:
    await sql.execute(
        """INSERT INTO remote_files SELECT run_id, $2, $3, $4 FROM remote_runs WHERE run_id = $1
           ON CONFLICT DO NOTHING""",
        *(run_id, name, place, vault.encrypt(part, f"{run_id} {name} {place}")),
    )


async def put(connection: Connection, vault: Vault, run_id: str, name: Name, path: Path) -> None:
    with path.open("rb") as file:
        for place in range(0, path.stat().st_size, MIB):
            await put_part(connection, vault, run_id, name, place, file.read(MIB))


async def read(sql: Sql, vault: Vault, run_id: str, name: Name) -> AsyncIterator[bytes]:
    query = "SELECT bytes FROM remote_files WHERE run_id = $1 AND name = $2 AND place = $3"
    place = 0
    while encrypted := await sql.fetchval(query, run_id, name, place):
        if not (part := vault.decrypt(encrypted, f"{run_id} {name} {place}")):
            return
        yield part
        place += len(part)
