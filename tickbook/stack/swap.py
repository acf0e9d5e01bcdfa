"""Puts restored data in a home's place, so that a crash at any step loses nothing.

The data is made ready in a draft. One rename commits it, and from then on whoever takes charge of
the home first finishes moving it in.
"""

import os
from datetime import UTC, datetime
from pathlib import Path

from tickbook.home import Home

_COMMITTED = "restored-"


def draft_of(home: Home) -> Home:
    return Home(home.path / "restoring")


def commit(home: Home) -> Path:
    """Returns the folder that will hold whatever the draft displaces."""
    stamp = datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ")
    os.sync()
    draft_of(home).path.rename(home.path / f"{_COMMITTED}{stamp}")
    sync_folder(home.path)
    return _aside(home, stamp)


def finish(home: Home) -> None:
    for committed in home.path.glob(f"{_COMMITTED}????????T??????.??????Z"):
        aside = _aside(home, committed.name.removeprefix(_COMMITTED))
        for new in sorted(committed.iterdir()):
            place = home.path / new.name
            if os.path.lexists(place):
                aside.mkdir(mode=0o700, exist_ok=True)
                place.rename(aside / new.name)
            new.rename(place)
        committed.rmdir()
        sync_folder(home.path)


def sync_folder(folder: Path) -> None:
    """A rename is on disk only once its folder is."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _aside(home: Home, stamp: str) -> Path:
    return home.path / f"set-aside-{stamp}"
