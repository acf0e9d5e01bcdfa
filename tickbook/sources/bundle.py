"""A bundle is a project's files as one uncompressed tar archive. Its SHA-256 is their digest."""

import hashlib
import os
import posixpath
import stat
import tarfile
from collections.abc import Iterable
from typing import IO, NamedTuple

from tickbook.core.errors import Invalid, TooLarge
from tickbook.core.limits import MIB, size_in_words
from tickbook.core.quoting import brief

PROJECT_BYTES = 256 * MIB
PROJECT_FILES = 20_000
BUNDLE_BYTES = PROJECT_BYTES + PROJECT_FILES * 4096
"""This leaves room for the archive's own headers."""

_PATH_BYTES = 1024
_NAME_BYTES = 255


class Member(NamedTuple):
    """A file or a link in a bundle."""

    mode: int
    sha256: str
    """Of a file's content, or of a link's target."""
    size: int = 0
    offset: int = 0
    """Where a file's content begins in the archive."""
    link: str | None = None

    @classmethod
    def of_link(cls, target: str) -> "Member":
        return cls(stat.S_IFLNK, hashlib.sha256(target.encode()).hexdigest(), link=target)

    @property
    def version(self) -> str:
        """Differs if the content or the mode does."""
        return f"{self.mode:o}:{self.sha256}"


Members = dict[str, Member]
"""By path. Folders are implied by what they hold."""


def plain_mode(mode: int) -> int:
    """Like git, keep only whether a file is executable. The rest follows each machine's umask."""
    return 0o755 if mode & stat.S_IXUSR else 0o644


def check_size(files: int, size_bytes: int, at: str) -> None:
    advice = f"(reached at {at}); list what runs don't need in .gitignore"
    if files > PROJECT_FILES:
        raise TooLarge(f"the project is past the limit of {PROJECT_FILES:,} files {advice}")
    if size_bytes > PROJECT_BYTES:
        raise TooLarge(f"the project is past the limit of {size_in_words(PROJECT_BYTES)} {advice}")


def check_path(path: str) -> None:
    names = path.split("/")
    if not path.isprintable() or {"", ".", ".."} & set(names):
        raise Invalid(f"{brief(path)} is not a plain, printable path inside the project")
    if len(path.encode()) > _PATH_BYTES or any(len(n.encode()) > _NAME_BYTES for n in names):
        raise Invalid(f"the path {brief(path)} is past the limit of {_PATH_BYTES} bytes")


def check_link(path: str, target: str) -> None:
    """A normalized target has `..` only at its start, so no other link can lead it outside."""
    reached = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
    if reached.partition("/")[0] in ("", "..") or posixpath.normpath(target) != target:
        raise Invalid(f"the link {path} leads out of the project; copy in what it points to")
    if not target.isprintable() or len(target.encode()) > _PATH_BYTES:
        raise Invalid(f"the link {path} has a target that is too long or not printable")


def folders_of(paths: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return folders


def read_members(archive: IO[bytes]) -> Members:
    """Check an archive from anyone. If it passes, its members can safely be written out."""
    members: Members = {}
    size_bytes = 0
    archive.seek(0)
    try:
        with tarfile.open(fileobj=archive, mode="r:", encoding="utf-8") as opened:
            for count, entry in enumerate(opened, 1):
                size_bytes += entry.size
                check_size(count, size_bytes, brief(entry.name))
                if entry.isdir():
                    continue
                path = entry.name.removeprefix("./")
                check_path(path)
                if path in members:
                    raise Invalid(f"{path} is in the bundle twice")
                members[path] = _member(path, entry, archive)
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise Invalid(f"the bundle is not an uncompressed tar archive: {error}") from None
    if clashes := folders_of(members) & members.keys():
        raise Invalid(f"{min(clashes)} is both a file and a folder")
    return members


def read_content(archive: IO[bytes], member: Member) -> bytes:
    return os.pread(archive.fileno(), member.size, member.offset)


def write_member(archive: IO[bytes], member: Member, path: str) -> None:
    """Create a file or a link, in a folder that exists."""
    if member.link:
        os.symlink(member.link, path)  # noqa: PTH211
        return
    with open(path, "xb") as file:  # noqa: PTH123
        os.fchmod(file.fileno(), member.mode)
        end = member.offset + member.size
        for start in range(member.offset, end, MIB):
            file.write(os.pread(archive.fileno(), min(MIB, end - start), start))


def _member(path: str, entry: tarfile.TarInfo, archive: IO[bytes]) -> Member:
    if entry.issym():
        check_link(path, entry.linkname)
        return Member.of_link(entry.linkname)
    if not entry.isfile() or entry.issparse() or entry.size < 0:
        raise Invalid(f"{path} is not a plain file, a folder or a symbolic link")
    digest = hashlib.sha256()
    archive.seek(entry.offset_data)
    for left in range(entry.size, 0, -MIB):
        digest.update(archive.read(min(MIB, left)))
    return Member(plain_mode(entry.mode), digest.hexdigest(), entry.size, entry.offset_data)
