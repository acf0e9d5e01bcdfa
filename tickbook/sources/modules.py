"""A module's folder as a zip archive, which is how it is sent, kept and given to workers."""

import os
import shutil
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path, PurePosixPath
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from tickbook.core.errors import Invalid, TooLarge
from tickbook.core.limits import MIB, size_in_words
from tickbook.core.quoting import brief
from tickbook.sources.manifest import (
    FILE_BYTES,
    HANDLER_FILE,
    MANIFEST_FILE,
    Manifest,
    read_manifest,
)

MODULE_BYTES = 64 * MIB
"""The most that a module may hold, packed or unpacked."""
MODULE_FILES = 5000

_LEFT_OUT = {"__pycache__", "__MACOSX", "node_modules"}
_ENTRY_MARK = b"PK\x01\x02"


def pack(folder: Path) -> bytes:
    """The same files always give the same bytes, whatever their dates and owners."""
    if not (folder / MANIFEST_FILE).is_file():
        raise Invalid(f"{folder} is not a module: it has no {MANIFEST_FILE}")
    packed, size = BytesIO(), 0
    try:
        with ZipFile(packed, "w") as archive:
            for count, path in enumerate(_source_files(folder), 1):
                status = path.stat()
                size += status.st_size
                _check_bounds(count, size)
                entry = ZipInfo(_safe_name(path.relative_to(folder).as_posix()))
                entry.external_attr = (stat.S_IFREG | _mode(status.st_mode)) << 16
                archive.writestr(entry, path.read_bytes(), ZIP_DEFLATED)
    except OSError as error:
        raise Invalid(f"cannot read {error.filename}: {error.strerror}") from None
    return packed.getvalue()


def inspect(archive: bytes) -> Manifest:
    """Check an archive from anyone. If it passes, `unpack` will succeed."""
    # Opening a zip reads its whole index, so an absurd one is refused first. Marks can also
    # be in zips stored inside it, hence the allowance.
    _check_bounds(archive.count(_ENTRY_MARK) // 20, len(archive))
    with _opened(BytesIO(archive)) as opened:
        files = _files(opened)
        for entry in files.values():
            with opened.open(entry) as file:
                while file.read(MIB):  # Reading to the end checks its checksum.
                    pass
        manifest, handler = (_head(opened, files.get(n)) for n in (MANIFEST_FILE, HANDLER_FILE))
    if manifest is None:
        raise Invalid("the module has no such file", field=MANIFEST_FILE)
    return read_manifest(manifest, handler)


def unpack(archive: Path, folder: Path) -> None:
    with _opened(archive) as opened:
        for name, entry in _files(opened).items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with opened.open(entry) as source, path.open("wb") as target:
                shutil.copyfileobj(source, target)
            path.chmod(_mode(entry.external_attr >> 16))


def _source_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if _is_left_out(path.name) or (path / "pyvenv.cfg").exists():
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _source_files(path)
        else:
            raise Invalid(f"{path} is not a plain file or folder; copy what it stands for instead")


def _is_left_out(name: str) -> bool:
    return name.startswith(".") or name.endswith(".pyc") or name in _LEFT_OUT


@contextmanager
def _opened(source: Path | BytesIO) -> Iterator[ZipFile]:
    try:
        with ZipFile(source) as archive:
            yield archive
    except (BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
        raise Invalid(f"the module is not a readable zip archive: {error}") from None


def _files(archive: ZipFile) -> dict[str, ZipInfo]:
    """The files by their place in the module, also if the folder itself was zipped."""
    entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
    _check_bounds(len(entries), sum(entry.file_size for entry in entries))
    files: dict[str, ZipInfo] = {}
    for entry in entries:
        name = _safe_name(entry.filename)
        _check_plain(entry)
        if name in files:
            raise Invalid(f"{brief(name)} is in the archive twice")
        if not any(map(_is_left_out, name.split("/"))):
            files[name] = entry
    for name in files:
        if clash := next((up for up in PurePosixPath(name).parents if str(up) in files), None):
            raise Invalid(f"{brief(str(clash))} is both a file and a folder")
    if len({name.split("/")[0] for name in files}) == 1 and all("/" in name for name in files):
        return {name.partition("/")[2]: entry for name, entry in files.items()}
    return files


def _safe_name(name: str) -> str:
    parts = name.removeprefix("./").split("/")
    if "\\" in name or not name.isprintable() or {"", ".", ".."} & set(parts):
        raise Invalid(f"{brief(name)} is not a plain path inside the module")
    if len(os.fsencode(name)) > 255:
        raise Invalid(f"the path {brief(name)} is longer than 255 bytes")
    return "/".join(parts)


def _check_plain(entry: ZipInfo) -> None:
    if stat.S_ISLNK(entry.external_attr >> 16):
        raise Invalid(f"{brief(entry.filename)} is a link; pack the file itself")
    # Python puts no bound on what the other methods inflate to in one step.
    if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED) or entry.flag_bits & 1:
        raise Invalid(f"{brief(entry.filename)} must be stored or deflated, with no password")


def _check_bounds(count: int, size: int) -> None:
    if count > MODULE_FILES:
        raise TooLarge(f"the module has more than the limit of {MODULE_FILES} files")
    if size > MODULE_BYTES:
        raise TooLarge(f"the module is larger than the limit of {size_in_words(MODULE_BYTES)}")


def _head(archive: ZipFile, entry: ZipInfo | None) -> bytes | None:
    """The whole of a file within its limit, and of any other enough to show that it is not."""
    if entry is None:
        return None
    with archive.open(entry) as file:
        return file.read(FILE_BYTES + 1)


def _mode(mode: int) -> int:
    return 0o755 if mode & stat.S_IXUSR else 0o644
