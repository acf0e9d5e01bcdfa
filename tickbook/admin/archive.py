"""A backup's file: a zip of a `pg_dump` archive, the home's own files and a manifest.

In an encrypted backup each of those is an age file. They are encrypted to a key that is made for
the one backup and kept in it under the passphrase, because pyrage streams only with a key.
"""

import io
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib.metadata import version
from os import fsync
from pathlib import Path
from typing import IO

import pyrage
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from tickbook.core.errors import Invalid
from tickbook.stack.swap import sync_folder

DUMP = "database.dump"
SECRET_KEY, OWNER_TOKEN, SETTINGS = "secret.key", "owner.token", "tickbook.toml"

_MANIFEST = "tickbook-backup.json"
_KEY = "key.age"
_PLAIN_FORMAT, _ENCRYPTED_FORMAT = 1, 2
_LARGEST_HEADER_BYTES = 2**16
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    RuntimeError,
    ValueError,
    pyrage.DecryptError,
    pyrage.IdentityError,
)


class Manifest(BaseModel):
    format: int
    version: str = Field(default_factory=lambda: version("tickbook"))
    backed_up_at: AwareDatetime
    files: list[str]


class Archive:
    """The files in a zip, which are encrypted if there is a key."""

    def __init__(self, zipped: zipfile.ZipFile, key: pyrage.x25519.Identity | None = None) -> None:
        self._zipped = zipped
        self._key = key

    def add(self, name: str, source: IO[bytes]) -> None:
        info = zipfile.ZipInfo(f"{name}.age" if self._key else name)
        info.external_attr = 0o600 << 16  # For whoever unpacks it by hand.
        with self._zipped.open(info, "w", force_zip64=True) as target:
            if self._key:
                _encrypt(source, target, self._key)
            else:
                shutil.copyfileobj(source, target)

    def extract(self, name: str, target: IO[bytes]) -> None:
        with self._zipped.open(f"{name}.age" if self._key else name) as source:
            if self._key:
                _decrypt(source, target, self._key)
            else:
                shutil.copyfileobj(source, target)


@contextmanager
def writing(
    path: Path, backed_up_at: datetime, files: list[str], passphrase: str | None
) -> Iterator[Archive]:
    """The file gets its name only once it is whole and on disk."""
    format = _PLAIN_FORMAT if passphrase is None else _ENCRYPTED_FORMAT
    manifest = Manifest(format=format, backed_up_at=backed_up_at, files=files)
    description = manifest.model_dump_json(indent=2).encode()
    with tempfile.TemporaryDirectory(prefix=".tickbook-backup-", dir=path.parent) as folder:
        draft = Path(folder, "unfinished")
        draft.touch(mode=0o600)
        with draft.open("wb") as file:
            with zipfile.ZipFile(file, "w") as zipped:
                archive = Archive(zipped)
                archive.add(_MANIFEST, io.BytesIO(description))
                if passphrase is not None:
                    key = pyrage.x25519.Identity.generate()
                    locked = pyrage.passphrase.encrypt(f"{key}\n".encode(), passphrase)
                    archive.add(_KEY, io.BytesIO(locked))
                    archive = Archive(zipped, key)
                    # A restore trusts this copy, since anyone could alter the readable one.
                    archive.add(_MANIFEST, io.BytesIO(description))
                yield archive
            file.flush()
            fsync(file.fileno())
        draft.replace(path)
    sync_folder(path.parent)


def unpack(path: Path, folder: Path, ask_passphrase: Callable[[], str]) -> Manifest:
    """Only the known names are taken, and the zip's checksums are checked as they are read."""
    try:
        with zipfile.ZipFile(path) as zipped:
            archive, manifest = Archive(zipped), _read_manifest(zipped, path)
            if manifest.format == _ENCRYPTED_FORMAT:
                archive, description = (
                    Archive(zipped, _unlock(zipped, ask_passphrase)),
                    io.BytesIO(),
                )
                archive.extract(_MANIFEST, description)
                manifest = Manifest.model_validate_json(description.getvalue())
            for name in {DUMP, SECRET_KEY} | ({OWNER_TOKEN, SETTINGS} & set(manifest.files)):
                (folder / name).touch(mode=0o600)
                with (folder / name).open("wb") as target:
                    archive.extract(name, target)
    except _DAMAGE as error:
        raise Invalid(f"{path} is damaged, or is not a Tickbook backup: {error}") from None
    return manifest


class _CheckedWriter:
    """Remembers a failed write, because pyrage does not report one in a file's last chunk."""

    def __init__(self, target: IO[bytes]) -> None:
        self._target = target
        self.flush = target.flush
        self.failure: OSError | None = None

    def write(self, data: bytes) -> int:
        try:
            return self._target.write(data)
        except OSError as error:
            self.failure = error
            raise


def _encrypt(source: IO[bytes], target: IO[bytes], key: pyrage.x25519.Identity) -> None:
    writer = _CheckedWriter(target)
    try:
        pyrage.encrypt_io(source, writer, [key.to_public()])
    finally:
        if writer.failure:
            raise writer.failure


def _decrypt(source: IO[bytes], target: IO[bytes], key: pyrage.x25519.Identity) -> None:
    try:
        pyrage.decrypt_io(source, target, [key])
    except OSError as error:
        if error.errno is None:  # This is how pyrage reports content that was altered.
            raise ValueError(str(error)) from None
        raise


def _unlock(zipped: zipfile.ZipFile, ask_passphrase: Callable[[], str]) -> pyrage.x25519.Identity:
    with zipped.open(_KEY) as entry:
        locked = entry.read(_LARGEST_HEADER_BYTES)
    try:
        key = pyrage.passphrase.decrypt(locked, ask_passphrase())
    except pyrage.DecryptError as error:
        raise Invalid(f"the passphrase does not open {zipped.filename}: {error}") from None
    return pyrage.x25519.Identity.from_str(key.decode().strip())


def _read_manifest(zipped: zipfile.ZipFile, path: Path) -> Manifest:
    try:
        with zipped.open(_MANIFEST) as entry:
            manifest = Manifest.model_validate_json(entry.read(_LARGEST_HEADER_BYTES))
    except (KeyError, ValidationError):
        raise Invalid(f"{path} is not a Tickbook backup: it has no valid {_MANIFEST}") from None
    if manifest.format > _ENCRYPTED_FORMAT:
        raise Invalid(f"{path} was made by a later version of Tickbook; restore it with that")
    return manifest
