"""What runs are made from: stored scripts, modules, saved workflows and recipes."""

import hashlib
from collections.abc import AsyncIterator
from datetime import datetime
from typing import IO, NamedTuple

from tickbook.core.limits import MIB
from tickbook.core.recipe import Recipe
from tickbook.sources.manifest import Manifest, ModuleCommand
from tickbook.store.database import Connection, Sql, take_turns

_PART_BYTES = MIB
_EMPTY = hashlib.sha256().hexdigest()
"""An empty blob has no rows, and so is always stored."""


class ScriptRow(NamedTuple):
    key: str
    sha256: str
    size_bytes: int
    updated_at: datetime


class ModuleRow(NamedTuple):
    id: str
    sha256: str
    manifest: str
    commands: list[str]
    updated_at: datetime


class WorkflowRow(NamedTuple):
    name: str
    spec: str
    version: int
    updated_at: datetime


_SCRIPT = ", ".join(ScriptRow._fields)
_MODULE = ", ".join(ModuleRow._fields)
_WORKFLOW = ", ".join(WorkflowRow._fields)


async def put_blob(connection: Connection, org_id: str, sha256: str, file: IO[bytes]) -> None:
    await take_turns(connection, f"blob {org_id} {sha256}")
    stored = await connection.execute(
        "UPDATE blobs SET stored_at = now() WHERE org_id = $1 AND sha256 = $2 AND part = 0",
        org_id,
        sha256,
    )
    if stored == "UPDATE 0":
        file.seek(0)
        parts = enumerate(iter(lambda: file.read(_PART_BYTES), b""))
        await connection.copy_records_to_table(
            "blobs",
            columns=("org_id", "sha256", "part", "bytes"),
            records=((org_id, sha256, number, part) for number, part in parts),
        )


async def renew_blobs(sql: Sql, org_id: str, digests: list[str]) -> dict[str, int]:
    """Keep these blobs for another hour, and return the size of each that is stored."""
    rows = await sql.fetch(
        """WITH locked AS (
               SELECT sha256 FROM blobs WHERE org_id = $1 AND sha256 = ANY($2) AND part = 0
               ORDER BY sha256 FOR UPDATE),
           renewed AS (
               UPDATE blobs SET stored_at = now() FROM locked
               WHERE org_id = $1 AND blobs.sha256 = locked.sha256 AND part = 0
               RETURNING blobs.sha256)
           SELECT sha256, sum(octet_length(bytes)) FROM blobs JOIN renewed USING (sha256)
           WHERE org_id = $1 GROUP BY sha256""",
        org_id,
        digests,
    )
    return {_EMPTY: 0} | {row["sha256"]: row["sum"] for row in rows}


async def read_blob(sql: Sql, org_id: str, sha256: str) -> AsyncIterator[bytes]:
    query = "SELECT bytes FROM blobs WHERE org_id = $1 AND sha256 = $2 AND part = $3"
    number = 0
    while part := await sql.fetchval(query, org_id, sha256, number):
        yield part
        number += 1


async def drop_unused_blobs(sql: Sql) -> None:
    """Remove what nothing names. The lock skips a blob that is being uploaded again."""
    await sql.execute(
        """DELETE FROM blobs WHERE (org_id, sha256) IN (
               SELECT org_id, sha256 FROM blobs AS first
               WHERE part = 0 AND stored_at < now() - interval '1 hour' AND NOT EXISTS (
                   SELECT FROM (SELECT org_id, sha256 FROM scripts
                                UNION ALL SELECT org_id, sha256 FROM modules
                                UNION ALL SELECT org_id, unnest(parts) FROM bundles) AS used
                   WHERE (used.org_id, used.sha256) = (first.org_id, first.sha256))
               FOR UPDATE SKIP LOCKED)"""
    )


async def put_script(sql: Sql, org_id: str, key: str, sha256: str, size_bytes: int) -> ScriptRow:
    (row,) = await sql.fetch(
        f"""INSERT INTO scripts VALUES ($1, $2, $3, $4) ON CONFLICT (org_id, key)
            DO UPDATE SET sha256 = $3, size_bytes = $4, updated_at = clock_timestamp()
            RETURNING {_SCRIPT}""",
        org_id,
        key,
        sha256,
        size_bytes,
    )
    return ScriptRow(*row)


async def script(sql: Sql, org_id: str, key: str) -> ScriptRow | None:
    query = f"SELECT {_SCRIPT} FROM scripts WHERE org_id = $1 AND key = $2"
    return ScriptRow(*row) if (row := await sql.fetchrow(query, org_id, key)) else None


async def start_of_script(sql: Sql, org_id: str, key: str) -> bytes | None:
    start: bytes | None = await sql.fetchval(
        """SELECT substr(bytes, 1, 16) FROM scripts JOIN blobs USING (org_id, sha256)
           WHERE org_id = $1 AND key = $2 AND part = 0""",
        org_id,
        key,
    )
    return start


async def scripts(sql: Sql, org_id: str) -> list[ScriptRow]:
    query = f"SELECT {_SCRIPT} FROM scripts WHERE org_id = $1 ORDER BY updated_at DESC"
    return [ScriptRow(*row) for row in await sql.fetch(query, org_id)]


async def delete_script(sql: Sql, org_id: str, key: str) -> None:
    await sql.execute("DELETE FROM scripts WHERE org_id = $1 AND key = $2", org_id, key)


async def put_module(sql: Sql, org_id: str, manifest: Manifest, sha256: str) -> None:
    await sql.execute(
        """INSERT INTO modules VALUES ($1, $2, $3, $4, $5) ON CONFLICT (org_id, id) DO UPDATE
           SET sha256 = $3, manifest = $4, commands = $5, updated_at = clock_timestamp()""",
        org_id,
        manifest.id,
        sha256,
        manifest.model_dump_json(),
        [command.id for command in manifest.commands],
    )


async def modules(sql: Sql, org_id: str) -> list[ModuleRow]:
    query = f"SELECT {_MODULE} FROM modules WHERE org_id = $1 ORDER BY updated_at DESC"
    return [ModuleRow(*row) for row in await sql.fetch(query, org_id)]


async def delete_module(sql: Sql, org_id: str, module_id: str) -> None:
    await sql.execute("DELETE FROM modules WHERE org_id = $1 AND id = $2", org_id, module_id)


async def command(sql: Sql, org_id: str, command_id: str) -> ModuleCommand | None:
    manifest = await sql.fetchval(
        "SELECT manifest FROM modules WHERE org_id = $1 AND $2 = ANY(commands)", org_id, command_id
    )
    return command_in(manifest, command_id) if manifest else None


def command_in(manifest: str, command_id: str) -> ModuleCommand:
    commands = Manifest.model_validate_json(manifest).commands
    return next(command for command in commands if command.id == command_id)


async def put_workflow(sql: Sql, org_id: str, name: str, spec: str) -> None:
    await sql.execute(
        """INSERT INTO workflows VALUES ($1, $2, $3) ON CONFLICT (org_id, name) DO UPDATE
           SET spec = $3, version = workflows.version + 1, updated_at = clock_timestamp()""",
        org_id,
        name,
        spec,
    )


async def workflow(sql: Sql, org_id: str, name: str) -> WorkflowRow | None:
    query = f"SELECT {_WORKFLOW} FROM workflows WHERE org_id = $1 AND name = $2"
    return WorkflowRow(*row) if (row := await sql.fetchrow(query, org_id, name)) else None


async def workflows(sql: Sql, org_id: str) -> list[WorkflowRow]:
    query = f"SELECT {_WORKFLOW} FROM workflows WHERE org_id = $1 ORDER BY updated_at DESC"
    return [WorkflowRow(*row) for row in await sql.fetch(query, org_id)]


async def delete_workflow(sql: Sql, org_id: str, name: str) -> None:
    await sql.execute("DELETE FROM workflows WHERE org_id = $1 AND name = $2", org_id, name)


async def put_recipe(sql: Sql, org_id: str, recipe: Recipe) -> str:
    body = recipe.canonical()
    sha256 = hashlib.sha256(body.encode()).hexdigest()
    # Renewing an old recipe keeps it from being pruned before the schedule that needs it is stored.
    await sql.execute(
        """UPDATE recipes SET stored_at = now()
           WHERE org_id = $1 AND sha256 = $2 AND stored_at < now() - interval '1 hour'""",
        org_id,
        sha256,
    )
    await sql.execute(
        """INSERT INTO recipes (org_id, sha256, body, script_keys, command, workflow, project)
           VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING""",
        org_id,
        sha256,
        body,
        [script.store_key for script in recipe.scripts if script.store_key],
        recipe.command,
        recipe.workflow,
        recipe.project,
    )
    return sha256


async def recipe(sql: Sql, org_id: str, sha256: str) -> Recipe:
    body = await sql.fetchval(
        "SELECT body FROM recipes WHERE org_id = $1 AND sha256 = $2", org_id, sha256
    )
    return Recipe.model_validate_json(body)
