"""Packs a project's folder into a bundle, in parts that stay the same while their files do."""

import hashlib
import os
import re
import subprocess
import tarfile
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from tickbook.core.errors import Invalid
from tickbook.core.limits import MIB
from tickbook.sources import bundle
from tickbook.sources.bundle import Member, Members

_ALWAYS_LEFT_OUT = (".git", "__pycache__", ".DS_Store")
_ENV_FILE = re.compile(r".*\.env|\.env\.(?!(example|sample|template)$).*", re.IGNORECASE)
_MODIFIED_AT = 946684800
"""Every file gets this date, the start of 2000. A zip, and so a wheel, cannot hold 1970."""
_FILES_IN_A_PART = 64
_PART_BYTES = 2 * MIB


@dataclass(frozen=True)
class Packed:
    sha256: str
    parts: list[bytes]
    """Joined, they are the bundle."""
    members: Members


@dataclass(frozen=True)
class _IgnoreFile:
    folder: str
    spec: GitIgnoreSpec


def pack(root: Path) -> Packed:
    """The same content always gives the same bytes, whatever its dates and owners."""
    if not root.is_dir():
        raise Invalid(f"the project's root, {root}, is not a folder")
    root = root.resolve()
    members: Members = {}
    parts: list[bytes] = []
    part, offset = bytearray(), 0
    try:
        for path, entry in sorted(_chosen(root).items()):
            header, content, member = _read(root, path, entry)
            members[path] = member._replace(offset=offset + len(part) + len(header))
            part += header + content + bytes(-len(content) % tarfile.BLOCKSIZE)
            # Paths decide where parts end, so a change to one file leaves the other parts alone.
            if zlib.crc32(path.encode()) % _FILES_IN_A_PART == 0 or len(content) > _PART_BYTES:
                parts += _cut(part)
                part, offset = bytearray(), offset + len(part)
    except OSError as error:
        raise Invalid(f"cannot read {error.filename}: {error.strerror}") from None
    parts += _cut(part + bytes(2 * tarfile.BLOCKSIZE))
    digest = hashlib.sha256()
    for each in parts:
        digest.update(each)
    return Packed(digest.hexdigest(), parts, members)


def clean_commit(root: Path, paths: Collection[str]) -> str | None:
    """The git commit that is checked out, if it has all these files just as they are."""

    def git(*words: str) -> str:
        command = ["git", "-C", str(root), *words]
        return os.fsdecode(subprocess.check_output(command, stderr=subprocess.DEVNULL))

    try:
        git("diff", "--quiet", "HEAD", "--", ".")
        tracked = git("ls-files", "-z", "--recurse-submodules")
        return git("rev-parse", "HEAD").strip() if set(tracked.split("\0")) >= set(paths) else None
    except (OSError, subprocess.CalledProcessError):
        return None


def _cut(part: bytearray) -> Iterator[bytes]:
    view = memoryview(part)
    return (bytes(view[at : at + _PART_BYTES]) for at in range(0, len(part), _PART_BYTES))


def _chosen(root: Path) -> dict[str, os.DirEntry[str]]:
    """The files to pack, by path. The limits are checked here, before any content is read."""
    chosen: dict[str, os.DirEntry[str]] = {}
    size_bytes, start = 0, len(os.path.join(root, ""))  # noqa: PTH118
    for entry in _walk(str(root), _ignore_files_above(root)):
        path = entry.path[start:]
        bundle.check_path(path)
        size_bytes += entry.stat(follow_symlinks=False).st_size
        chosen[path] = entry
        bundle.check_size(len(chosen), size_bytes, path)
    return chosen


def _walk(folder: str, rules: list[_IgnoreFile]) -> Iterator[os.DirEntry[str]]:
    rules = [*_ignore_file_in(Path(folder)), *rules]
    with os.scandir(folder) as listing:
        entries = list(listing)
    for entry in entries:
        is_folder = entry.is_dir(follow_symlinks=False)
        if _is_always_left_out(entry) or _is_ignored(entry.path + "/" * is_folder, rules):
            continue
        if is_folder:
            yield from _walk(entry.path, rules)
        else:
            yield entry


def _is_always_left_out(entry: os.DirEntry[str]) -> bool:
    if entry.name in _ALWAYS_LEFT_OUT:
        return True
    if entry.is_dir():
        return any(Path(entry.path, mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))
    return bool(_ENV_FILE.fullmatch(entry.name))


def _is_ignored(path: str, rules: list[_IgnoreFile]) -> bool:
    """The nearest file that has a matching pattern decides."""
    for each in rules:
        if (ignored := each.spec.check_file(path[len(each.folder) + 1 :]).include) is not None:
            return ignored
    return False


def _ignore_file_in(folder: Path) -> list[_IgnoreFile]:
    if not (file := folder / ".gitignore").is_file():
        return []
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    try:
        return [_IgnoreFile(str(folder), GitIgnoreSpec.from_lines(lines, backend="re2"))]
    except ValueError as error:
        raise Invalid(f"{file}: {error}") from None


def _ignore_files_above(root: Path) -> list[_IgnoreFile]:
    """Those of the repository that holds the root, unless they ignore the root itself."""
    rules: list[_IgnoreFile] = []
    for folder in (root, *root.parents):
        rules += _ignore_file_in(folder) if folder != root else []
        if (folder / ".git").exists():
            return [] if _is_ignored(f"{root}/", rules) else rules
    return []


def _read(root: Path, path: str, entry: os.DirEntry[str]) -> tuple[bytes, bytes, Member]:
    """Returns the file's header in the archive, its content, and what the two amount to."""
    header, content = tarfile.TarInfo(path), b""
    header.mtime = _MODIFIED_AT
    if entry.is_symlink():
        # An absolute link into the project would lead nowhere on a worker, so it is made relative.
        target = os.path.relpath(os.path.realpath(entry.path), (root / path).parent)
        bundle.check_link(path, target)
        header.type, header.linkname, member = tarfile.SYMTYPE, target, Member.of_link(target)
    elif entry.is_file():
        with open(entry.path, "rb") as file:  # noqa: PTH123
            content = file.read()
        header.size, header.mode = len(content), bundle.plain_mode(entry.stat().st_mode)
        member = Member(header.mode, hashlib.sha256(content).hexdigest(), len(content))
    else:
        raise Invalid(f"{path} is not a plain file, a folder or a link; list it in .gitignore")
    return header.tobuf(tarfile.GNU_FORMAT, "utf-8"), content, member
