"""The Linux calls that the standard library lacks. Each affects only the calling thread."""

import ctypes
import os
import struct
import weakref
from contextlib import suppress

_libc = ctypes.CDLL(None, use_errno=True)

# These calls have the same numbers on every architecture but Alpha and MIPS.
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 4, 36, 38
_CLONE_NEWNS = 0x20000
_MS_REC, _MS_SLAVE = 0x4000, 0x80000
_OPEN_TREE_CLONE, _MOVE_DESCRIPTOR = 1, 4
_AT_FDCWD, _AT_RECURSIVE = -100, 0x8000

# Landlock's rights, from linux/landlock.h.
READ_FILE = 1 << 0 | 1 << 2  # It includes running the file.
LIST_FOLDER = 1 << 3
CONNECT = 1 << 16
ALL = (1 << 17) - 1
_FOR_FILES = READ_FILE | CONNECT | 1 << 1 | 1 << 14 | 1 << 15  # Write, truncate and ioctl.
_RIGHTS_SINCE_ABI = {1: (1 << 13) - 1, 2: 1 << 13, 3: 1 << 14, 5: 1 << 15, 9: CONNECT}
_SCOPES_SINCE_ABI = 6
_SCOPES = 0b11  # Abstract Unix sockets and signals.


def landlock_abi() -> int:
    """The version of Landlock that the kernel has. Raises OSError if it has none."""
    return _checked(_libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1))


class Ruleset:
    """A Landlock allow-list, which governs every right that the given ABI knows."""

    def __init__(self, abi: int) -> None:
        self._governed = sum(bits for since, bits in _RIGHTS_SINCE_ABI.items() if abi >= since)
        scopes = _SCOPES if abi >= _SCOPES_SINCE_ABI else 0
        attributes = struct.pack("QQQ", self._governed, 0, scopes)
        size = ctypes.c_size_t(len(attributes))
        self.descriptor = _checked(_libc.syscall(_CREATE_RULESET, attributes, size, 0))
        weakref.finalize(self, os.close, self.descriptor)

    def allow(self, path: str, rights: int) -> None:
        """Allow these rights on a path and all beneath it. One that is absent stays closed."""
        rights &= self._governed
        if rights:
            with suppress(OSError):
                target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
                # The kernel refuses a folder's rights for a file. Trying costs less than a stat.
                if self._add(target, rights):
                    self._add(target, rights & _FOR_FILES)
                os.close(target)

    def enforce(self) -> None:
        _prctl(_PR_SET_NO_NEW_PRIVS, 1)
        _checked(_libc.syscall(_RESTRICT_SELF, self.descriptor, 0))

    def _add(self, target: int, rights: int) -> int:
        rule = struct.pack("=Qi", rights, target)
        return int(_libc.syscall(_ADD_RULE, self.descriptor, 1, rule, 0))


def drop_capabilities() -> None:
    """With `no_new_privs` set, not even root gets them back by running a program."""
    header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
    _checked(_libc.capset(header, bytes(24)))


def adopt_orphans() -> None:
    """Make this process the parent of any descendant whose own parent ends."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def forbid_tracing() -> None:
    """Keep processes that have no capabilities out of this process's memory."""
    _prctl(_PR_SET_DUMPABLE, 0)


def use_own_mounts() -> None:
    """From here on, the machine's new mounts show in this thread, but not the reverse."""
    _checked(_libc.unshare(_CLONE_NEWNS))
    _mount("none", "/", None, _MS_REC | _MS_SLAVE)


def mount_empty(path: str) -> None:
    _mount("tmpfs", path, b"tmpfs", 0)


def copy_mount(path: str, *, recursive: bool) -> int:
    """A descriptor of a bind mount of this path, which is not yet attached anywhere."""
    flags = _OPEN_TREE_CLONE | os.O_CLOEXEC | (_AT_RECURSIVE if recursive else 0)
    return _checked(_libc.syscall(_OPEN_TREE, _AT_FDCWD, os.fsencode(path), flags), path)


def attach_mount(copy: int, path: str) -> None:
    name = os.fsencode(path)
    _checked(_libc.syscall(_MOVE_MOUNT, copy, b"", _AT_FDCWD, name, _MOVE_DESCRIPTOR), path)


def make_read_only(path: str, *, recursive: bool) -> None:
    attributes = struct.pack("QQQQ", 1, 0, 0, 0)
    flags, size = _AT_RECURSIVE if recursive else 0, ctypes.c_size_t(len(attributes))
    name = os.fsencode(path)
    _checked(_libc.syscall(_MOUNT_SETATTR, _AT_FDCWD, name, flags, attributes, size), path)


def _mount(source: str, path: str, kind: bytes | None, flags: int) -> None:
    names = os.fsencode(source), os.fsencode(path)
    _checked(_libc.mount(*names, kind, ctypes.c_ulong(flags), None), path)


def _prctl(option: int, value: int) -> None:
    _checked(_libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def _checked(result: int, path: str | None = None) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), path)
    return result
