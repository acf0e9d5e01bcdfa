"""Finds what a run is made from, or the reason that it cannot start."""

from dataclasses import dataclass, field

from tickbook.core.identity import Secrets, Storage
from tickbook.core.recipe import Recipe, Script
from tickbook.core.runs import Attempt
from tickbook.runner.failure import StartFailure
from tickbook.service import Service
from tickbook.sources.manifest import ModuleCommand
from tickbook.sources.scripts import Cached, ScriptCache
from tickbook.store import catalog, identities
from tickbook.store.database import persistently


@dataclass(frozen=True)
class Materials:
    """Equal if a run laid out from either would be the same."""

    org_id: str
    metered: bool
    recipe: Recipe
    secrets: Secrets
    files: dict[str, Cached]
    """By a script's URI, or the command's id."""
    command: ModuleCommand | None
    catalog_version: int = field(compare=False)


async def gather(service: Service, cache: ScriptCache, run: Attempt) -> Materials:
    row = await persistently(lambda: catalog.look_up(service.pool, run))
    job, recipe = run.job, row.recipe
    if row.identity_disabled:
        raise StartFailure("identity_disabled", f"the identity {row.identity_name} is disabled")
    if row.changed_since_takeover:
        detail = f"its code was changed after the schedule stopped running as {row.identity_name}"
        raise StartFailure("taken_over", detail)
    if recipe.workflow and not row.workflow_exists:
        raise StartFailure("workflow_deleted", f"the saved workflow {recipe.workflow} was deleted")
    held = identities.decrypt_secrets(service.vault, job.run_as, row.encrypted_secrets)
    secrets = _with_default_server(service, held)
    files = {each.uri: await _fetch(cache, row, secrets.storage, each) for each in recipe.scripts}
    command = None
    if recipe.command:
        command = row.command
        if command is None or (job.incremental and command.incremental is None):
            raise StartFailure("command_missing", f"no module has the command {recipe.command}")
        files[command.id] = await cache.from_store(row.org_id, row.module_sha256 or "")
    return Materials(row.org_id, row.metered, recipe, secrets, files, command, row.catalog_version)


def _with_default_server(service: Service, secrets: Secrets) -> Secrets:
    """An identity that names no S3 server uses the operator's, though never its keys."""
    storage, settings = secrets.storage, service.settings
    server = {
        "endpoint": storage.endpoint or settings.s3_endpoint,
        "region": storage.region or settings.s3_region,
    }
    return secrets.model_copy(update={"storage": storage.model_copy(update=server)})


async def _fetch(
    cache: ScriptCache, row: catalog.RunLookup, storage: Storage, script: Script
) -> Cached:
    if script.store_key is None:
        cached = await cache.from_s3(storage, script.uri)
    elif sha256 := row.script_sha256.get(script.store_key):
        cached = await cache.from_store(row.org_id, sha256)
    else:
        raise StartFailure("script_missing", f"{script.uri} is not in the script store")
    if script.sha256 and script.sha256 != cached.sha256:
        found = f"{script.uri} has the sha256 {cached.sha256}"
        raise StartFailure("script_changed", f"{found}, not the pinned {script.sha256}")
    return cached
