"""The operator's commands. They need the home or the database, and no API key."""

import asyncio
import sys
from dataclasses import asdict
from datetime import datetime
from functools import partial
from json import dumps
from pathlib import Path

from tickbook.cli.passphrase import read_passphrase
from tickbook.core.amounts import counted
from tickbook.core.errors import Invalid
from tickbook.core.values import floor_second, iso
from tickbook.home import Home


def backup(
    file: Path | None = None,
    /,
    *,
    out: Path | None = None,
    overwrite: bool = False,
    passphrase_file: Path | None = None,
    plain: bool = False,
) -> None:
    """Save the embedded stack's database, keys and settings in one encrypted file, running or not.

    Parameters
    ----------
    file
        The file to write.
    out
        The same as FILE.
    overwrite
        Replace the file if it exists.
    passphrase_file
        A file that holds the passphrase. Otherwise it is TICKBOOK_BACKUP_PASSPHRASE, or asked for.
    plain
        Do not encrypt it. Whoever reads the file then has every secret, and can sign receipts.
    """
    from tickbook.admin.backup import back_up

    path = file or out
    if path is None or (file and out):
        raise Invalid("name one file to write: tickbook backup FILE")
    if plain and passphrase_file:
        raise Invalid("give either --plain or --passphrase-file")
    ask = None if plain else partial(read_passphrase, passphrase_file, is_new=True)
    moment = asyncio.run(back_up(Home.locate(), path, ask, overwrite=overwrite))
    print(f"Backed up as of {iso(floor_second(moment))} to {path}")


def restore(
    file: Path | None = None,
    /,
    *,
    replace: bool = False,
    recovered_to: str | None = None,
    passphrase_file: Path | None = None,
) -> None:
    """Go back to a backup. Every schedule is then held until it is resumed.

    Parameters
    ----------
    file
        What `tickbook backup` wrote.
    replace
        Set aside the data that the home holds now. Nothing is deleted.
    recovered_to
        In place of FILE, for a PostgreSQL server of your own that you have put back in time: the
        moment that it now stands at, like 2027-03-01T04:00:00Z.
    passphrase_file
        A file that holds the passphrase. Otherwise it is TICKBOOK_BACKUP_PASSPHRASE, or asked for.
    """
    from tickbook.admin import restore as restoring

    if file and not recovered_to:
        ask = partial(read_passphrase, passphrase_file, is_new=False)
        done = asyncio.run(restoring.restore(Home.locate(), file, ask, replace=replace))
    elif recovered_to and not file:
        done = asyncio.run(restoring.hold_recovered(Home.locate(), _moment(recovered_to)))
    else:
        raise Invalid("give either a backup's FILE or --recovered-to TIME")
    print(f"Restored to {iso(floor_second(done.backed_up_at))}.")
    if done.set_aside:
        print(f"What the home held is now in {done.set_aside}")
    print(
        f"At the next start the time since is journaled as a gap of unknown outcome, with "
        f"{counted(done.schedules, 'schedule')} held.\n"
        "Check what ran meanwhile, then: tickbook schedule resume SCHEDULE"
    )


def rebuild() -> None:
    """Derive the journals, runs and states again from the receipts. Safe while running."""
    from tickbook.admin import repairs

    done = asyncio.run(repairs.rebuild(Home.locate()))
    print(f"Rebuilt {counted(done.journals, 'journal')} from {counted(done.receipts, 'receipt')}.")


def doctor(*, json: bool = False) -> None:
    """Check the settings, servers, workers and this machine. Exits with 1 on a fault.

    Parameters
    ----------
    json
        Print the findings as JSON.
    """
    from tickbook.admin.doctor import examine

    findings = asyncio.run(examine(Home.locate()))
    if json:
        print(dumps([asdict(finding) for finding in findings], indent=2))
    else:
        for finding in findings:
            print(f"{finding.level:8}{finding.check:13}{finding.message}")
            if finding.remedy:
                print(f"{'':21}remedy: {finding.remedy}")
    if any(finding.level == "fault" for finding in findings):
        sys.exit(1)


def owner_token() -> None:
    """Print a new API key for the operator, when the last one is lost or revoked."""
    from tickbook.admin import repairs

    print(asyncio.run(repairs.new_owner_token(Home.locate())))


def reset_database_password() -> None:
    """Give the stopped embedded database a new password, when its password file is lost."""
    from tickbook.admin import database_password

    asyncio.run(database_password.reset_database_password(Home.locate()))
    print("The database has a new password. Start Tickbook again with: tickbook up")


def _moment(text: str) -> datetime:
    from tickbook.core.timestamps import read_timestamp

    try:
        moment = read_timestamp(text)
        if moment.tzinfo:
            return moment
    except (ValueError, OverflowError):
        pass
    raise Invalid("must be a time with an offset, like 2027-03-01T04:00Z", field="--recovered-to")
