"""Tells a copy of a home, whose original may go on running the same schedules, from a moved one.

The embedded database's folder holds a note of where it was last started. A copy keeps the note, but
its folders are new ones.
"""

import json
import secrets
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

from tickbook.home import write_private

_NOTE = "origin.json"


@dataclass
class Origin:
    id: str
    """The same in every copy."""
    path: str
    inodes: list[int]
    copy_found_at: float | None = None
    """Stays until the schedules have been held, which is left to the next worker or API."""


def note_start(folder: Path) -> None:
    """Call this before the server's lock file is cleared, since that shows it was running."""
    before = _read(folder)
    now = Origin(
        id=before.id if before else secrets.token_hex(16),
        path=str(folder),
        inodes=[each.stat().st_ino for each in (folder, folder / "data")],
        copy_found_at=before.copy_found_at if before else None,
    )
    if before:
        taken_live = before.inodes != now.inodes and (folder / "data/postmaster.pid").exists()
        if taken_live or _original_remains(before, folder):
            now.copy_found_at = time.time()
    if now != before:
        write_private(folder / _NOTE, json.dumps(asdict(now)))


def copy_found_at(folder: Path) -> datetime | None:
    origin = _read(folder)
    found_at = origin.copy_found_at if origin else None
    return datetime.fromtimestamp(found_at, UTC) if found_at else None


def note_held(folder: Path) -> None:
    if origin := _read(folder):
        origin.copy_found_at = None
        write_private(folder / _NOTE, json.dumps(asdict(origin)))


def _original_remains(origin: Origin, folder: Path) -> bool:
    there = _read(Path(origin.path))
    return there is not None and there.id == origin.id and not folder.samefile(origin.path)


def _read(folder: Path) -> Origin | None:
    with suppress(OSError, ValueError, TypeError):
        return Origin(**json.loads((folder / _NOTE).read_bytes()))
    return None
