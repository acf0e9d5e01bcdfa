"""`tickbook backup`: one moment of the embedded database, with the files that open it."""

import io
import subprocess
import tempfile
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from tickbook.admin import archive
from tickbook.admin.access import is_external, open_database
from tickbook.core.errors import Conflict, Invalid, TickbookError
from tickbook.home import Home
from tickbook.settings import load_settings
from tickbook.stack import postgres, tools
from tickbook.store import checks, restoring
from tickbook.store.keyring import Keyring
from tickbook.store.vault import Vault, read_secret


async def back_up(
    home: Home, path: Path, ask_passphrase: Callable[[], str] | None, *, overwrite: bool
) -> datetime:
    """Returns the moment that the backup holds. With no way to ask, it is not encrypted."""
    if is_external(home, load_settings(home)):
        raise Invalid(
            "TICKBOOK_DATABASE_URL names a server of your own: back that up with its own tools, "
            "and keep the secret key with it"
        )
    if path.is_dir():
        raise Invalid(f"{path} is a folder: name the file to write")
    if path.exists() and not path.is_file():
        raise Invalid(f"{path} is not a regular file")
    if path.exists() and not overwrite:
        raise Conflict(f"{path} exists: choose another name, or pass --overwrite")
    async with open_database(home) as database:
        if (await checks.migrations(database.pool))[0] == 0:
            raise Conflict("the database is still empty")
        secret = read_secret(home, load_settings(home))
        # With the wrong key, the backup could never be used.
        await Keyring(Vault(secret)).signer(database.pool)
        passphrase = ask_passphrase() if ask_passphrase else None
        files = {archive.SECRET_KEY: f"{secret}\n".encode()} | {
            file.name: file.read_bytes()
            for file in (home.owner_token_file, home.settings_file)
            if file.exists()
        }
        async with restoring.exported_snapshot(database.pool) as (snapshot, moment):
            try:
                with archive.writing(path, moment, [*files, archive.DUMP], passphrase) as target:
                    for name, content in files.items():
                        target.add(name, io.BytesIO(content))
                    _dump(database.url, snapshot, target)
            except OSError as error:
                raise TickbookError(f"cannot write {path}: {error.strerror}") from None
    return moment


def _dump(url: str, snapshot: str, target: archive.Archive) -> None:
    options = ["--format=custom", "--compress=zstd", "--no-password", f"--snapshot={snapshot}"]
    with tempfile.TemporaryFile("w+") as complaints:
        with subprocess.Popen(
            [tools.program("pg_dump"), *options],
            env=postgres.client_environment(url),
            stdout=subprocess.PIPE,
            stderr=complaints,
        ) as dump:
            assert dump.stdout
            target.add(archive.DUMP, dump.stdout)
        if dump.returncode != 0:
            complaints.seek(0)
            raise TickbookError(f"no backup was written: {complaints.read().strip()}")
