"""`tickbook restore`: goes back to a backup, and holds every schedule until it is resumed."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from tickbook.admin import archive
from tickbook.admin.access import connected, open_database, require_this_version
from tickbook.admin.repairs import issue_operator_key
from tickbook.core.errors import Conflict, Invalid, NotFound, TickbookError
from tickbook.core.values import iso
from tickbook.executors.local.keeper import end_keeper
from tickbook.files import remove_tree
from tickbook.home import Home, write_private
from tickbook.settings import Settings, load_settings
from tickbook.stack import postgres, swap, temporal, tools
from tickbook.stack.processes import Processes
from tickbook.store import restoring, runners
from tickbook.store.database import migrate, now
from tickbook.store.keyring import Keyring
from tickbook.store.vault import Vault, read_secret


@dataclass(frozen=True)
class RestoreResult:
    backed_up_at: datetime
    schedules: int
    set_aside: Path | None = None


async def restore(
    home: Home, path: Path, ask_passphrase: Callable[[], str], *, replace: bool
) -> RestoreResult:
    if not path.is_file():
        raise NotFound(f"no file {path}")
    async with Processes(home).in_charge():  # On exit, this moves the draft in or drops it.
        if load_settings(home).database_url:
            raise Invalid(
                "TICKBOOK_DATABASE_URL names a server of your own: restore that with its own "
                "tools, and then run `tickbook restore --recovered-to TIME`"
            )
        draft = swap.draft_of(home)
        try:
            draft.create()
            manifest = archive.unpack(path, draft.path, ask_passphrase)
        except OSError as error:
            raise TickbookError(f"cannot unpack {path}: {error.strerror}") from None
        arriving = {postgres.NAME, archive.OWNER_TOKEN, *(f.name for f in draft.path.iterdir())}
        if not replace and (held := sorted(n for n in arriving if (home.path / n).exists())):
            raise Conflict(
                f"{home.path} already holds data ({', '.join(held)}): pass --replace to set it "
                "aside, or set TICKBOOK_HOME to an empty folder",
                code="home_not_empty",
            )
        schedules = await _prepare(draft, manifest.backed_up_at)
        end_keeper(home.runner)
        aside = swap.commit(home)
    return RestoreResult(manifest.backed_up_at, schedules, aside if aside.exists() else None)


async def hold_recovered(home: Home, recovered_to: datetime) -> RestoreResult:
    """Hold the schedules of a database that was restored with other tools."""
    async with open_database(home) as database:
        await require_this_version(database.pool)
        if recovered_to > await now(database.pool):
            raise Invalid("is in the future", field="--recovered-to")
        if hosts := sorted({worker.host for worker in await runners.alive(database.pool)}):
            raise Conflict(f"a worker is running on {', '.join(hosts)}: stop every worker first")
        return RestoreResult(
            recovered_to, await restoring.hold_schedules(database.pool, recovered_to)
        )


async def _prepare(draft: Home, backed_up_at: datetime) -> int:
    """Fill the draft folder with the files that will replace those of the same name in the home."""
    if backed_up_at > datetime.now(UTC):
        raise Conflict(f"the backup is of {iso(backed_up_at)}, ahead of this machine's clock")
    async with postgres.postgres_only(draft) as url, connected(url) as database:
        _load(url, draft.path / archive.DUMP)
        await migrate(database.pool)
        vault = Vault(read_secret(draft, Settings.model_construct()))
        await Keyring(vault).signer(database.pool)
        schedules = await restoring.hold_schedules(database.pool, backed_up_at)
        if not draft.owner_token_file.exists():
            write_private(draft.owner_token_file, await issue_operator_key(database.pool) + "\n")
        await database.pool.execute("ANALYZE")
    for scaffolding in (archive.DUMP, "up.lock"):
        (draft.path / scaffolding).unlink()
    remove_tree(draft.path / "logs")
    # The old workflows and scripts refer to receipts and runs that the database no longer has.
    for afresh in (draft.path / temporal.NAME, draft.runner):
        afresh.mkdir(mode=0o700)
    return schedules


def _load(url: str, dump: Path) -> None:
    options = ["--single-transaction", "--no-owner", f"--dbname={postgres.DATABASE}"]
    loading = subprocess.run(
        [tools.program("pg_restore"), *options, dump],
        env=postgres.client_environment(url),
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if loading.returncode != 0:
        raise Invalid(f"the backup's database cannot be loaded: {loading.stderr.strip()}")
