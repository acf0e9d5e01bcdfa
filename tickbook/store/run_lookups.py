"""Looks up what a run is made from, and whether it may run."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from tickbook.core.recipe import Recipe
from tickbook.core.terms import Job
from tickbook.sources.manifest import ModuleCommand
from tickbook.store.batcher import Batcher
from tickbook.store.catalog import command_in
from tickbook.store.database import Pool, Row, Sql

_Key = tuple[str, str, str]
"""The identity's id, the recipe's digest and the schedule's id."""


class RunLookup(NamedTuple):
    """Everything that one run needs from the catalog, as of one moment."""

    org_id: str
    catalog_version: int
    metered: bool
    recipe: Recipe
    identity_name: str
    identity_disabled: bool
    encrypted_secrets: bytes | None
    module_sha256: str | None
    command: ModuleCommand | None
    project_sha256: str | None
    project_commit: str | None
    workflow_exists: bool
    script_sha256: dict[str, str]
    """By key, for those of the recipe's scripts that are in the store."""
    changed_since_takeover: bool


class RunLookups:
    """Those that are asked for at the same time share a round trip."""

    def __init__(self, pool: Pool) -> None:
        self._fetch = Batcher(partial(_fetch, pool), most=100)

    async def look_up(self, schedule_id: str, job: Job) -> RunLookup:
        key = (job.run_as, job.recipe_sha256, schedule_id)
        fields = dict((await self._fetch(key))[key])
        del fields["asked"]
        recipe = Recipe.model_validate_json(fields.pop("recipe"))
        manifest, stored = fields.pop("manifest"), dict(fields.pop("stored"))
        command = command_in(manifest, recipe.command) if manifest and recipe.command else None
        return RunLookup(**fields, recipe=recipe, command=command, script_sha256=stored)


async def _fetch(sql: Sql, keys: Sequence[_Key]) -> dict[_Key, Row]:
    rows = await sql.fetchmany(
        """SELECT ARRAY[$1, $2, $3] AS asked,
               org.id AS org_id, org.catalog_version, org.metered, recipes.body AS recipe,
               who.name AS identity_name, who.disabled AS identity_disabled,
               who.secrets AS encrypted_secrets,
               modules.sha256 AS module_sha256, modules.manifest, projects.sha256 AS project_sha256,
               (SELECT commit FROM bundles WHERE org_id = org.id AND project = projects.name
                AND sha256 = projects.sha256) AS project_commit,
               EXISTS (SELECT FROM workflows
                       WHERE org_id = org.id AND name = recipes.workflow) AS workflow_exists,
               ARRAY(SELECT ARRAY[key, sha256] FROM scripts
                     WHERE org_id = org.id AND key = ANY(recipes.script_keys)) AS stored,
               who.role IS NOT NULL AND EXISTS (
                   SELECT FROM schedules
                   WHERE schedules.id = $3 AND run_as <> who.id AND run_as_since <= greatest(
                       modules.updated_at, projects.updated_at,
                       (SELECT max(updated_at) FROM scripts
                        WHERE org_id = org.id AND key = ANY(recipes.script_keys)))
               ) AS changed_since_takeover
           FROM identities AS who
           JOIN organizations AS org ON org.id = who.org_id
           JOIN recipes ON recipes.org_id = org.id AND recipes.sha256 = $2
           LEFT JOIN modules ON modules.org_id = org.id AND recipes.command = ANY(modules.commands)
           LEFT JOIN projects ON projects.org_id = org.id AND projects.name = recipes.project
           WHERE who.id = $1""",
        keys,
    )
    return {tuple(row["asked"]): row for row in rows}
