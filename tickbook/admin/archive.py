"""A backup's file: a zip of a `pg_dump` archive, the home's own files and a manifest."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from os import fsync
from pathlib import Path
from typing import IO

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from tickbook.core.errors import Invalid
from tickbook.stack.swap import sync_folder

DUMP = "database.dump"
SECRET_KEY, OWNER_TOKEN, SETTINGS = "secret.key", "owner.token", "tickbook.toml"

_MANIFEST = "tickbook-backup.json"
_FORMAT = 1
_LARGEST_MANIFEST_BYTES = 2**16
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError)


class Manifest(BaseModel):
    format: int = _FORMAT
    version: str = Field(default_factory=lambda: version("tickbook"))
    backed_up_at: AwareDatetime
    files: list[str]


def member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    info = zipfile.ZipInfo(name)
    info.external_attr = 0o600 << 16  # For whoever unpacks it by hand.
    return archive.open(info, "w", force_zip64=True)


@contextmanager
def writing(path: Path, manifest: Manifest) -> Iterator[zipfile.ZipFile]:
    """The file gets its name only once it is whole and on disk."""
    with tempfile.TemporaryDirectory(prefix=".tickbook-backup-", dir=path.parent) as folder:
        draft = Path(folder, "unfinished")
        draft.touch(mode=0o600)
        with draft.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                with member(archive, _MANIFEST) as entry:
                    entry.write(manifest.model_dump_json(indent=2).encode())
                yield archive
            file.flush()
            fsync(file.fileno())
        draft.replace(path)
    sync_folder(path.parent)


def unpack(path: Path, folder: Path) -> Manifest:
    """Only the known names are taken, and the zip's checksums are checked as they are read."""
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = _read_manifest(archive, path)
            for name in {DUMP, SECRET_KEY} | ({OWNER_TOKEN, SETTINGS} & set(manifest.files)):
                (folder / name).touch(mode=0o600)
                with archive.open(name) as source, (folder / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
    except _DAMAGE as error:
        raise Invalid(f"{path} is damaged, or is not a Tickbook backup: {error}") from None
    return manifest


def _read_manifest(archive: zipfile.ZipFile, path: Path) -> Manifest:
    try:
        with archive.open(_MANIFEST) as entry:
            manifest = Manifest.model_validate_json(entry.read(_LARGEST_MANIFEST_BYTES))
    except (KeyError, ValidationError):
        raise Invalid(f"{path} is not a Tickbook backup: it has no valid {_MANIFEST}") from None
    if manifest.format > _FORMAT:
        raise Invalid(f"{path} was made by a later version of Tickbook; restore it with that")
    return manifest
