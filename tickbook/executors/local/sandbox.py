"""The bubblewrap command that hides the service's files and processes from a script."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

_ISOLATION = (
    *("--unshare-pid", "--as-pid-1", "--die-with-parent", "--new-session"),
    *("--cap-drop", "ALL"),
)


@dataclass(frozen=True)
class _Mount:
    path: Path
    options: tuple[str, ...]


@dataclass(frozen=True)
class Sandbox:
    """Leaves the network, and every file that it isn't told about, as they are."""

    _before: tuple[str, ...]
    _mounts: tuple[_Mount, ...]
    _after: tuple[str, ...]

    @classmethod
    def probe(
        cls, bubblewrap: Path | None, *, hidden: Sequence[Path], read_only: Sequence[Path]
    ) -> "Sandbox | None":
        """A sandbox that has been seen to start on this machine, or None where none can."""
        if bubblewrap is None:
            return None
        covered = sorted({path.resolve() for path in hidden})
        sandbox = cls(
            (str(bubblewrap), *_ISOLATION, *_system_mounts()),
            (*map(_cover, covered), *(_bind("--ro-bind-try", path) for path in read_only)),
            tuple(
                option
                for path in covered
                if not path.is_file()
                for option in ("--remount-ro", str(path))
            ),
        )
        trial = [*sandbox.command(writable=[], readable=[]), "/bin/sh", "-c", ":"]
        try:
            subprocess.run(trial, check=True, capture_output=True, env={}, timeout=30)
        except (OSError, subprocess.SubprocessError):
            return None
        return sandbox

    def command(self, *, writable: Sequence[Path], readable: Sequence[Path]) -> list[str]:
        """What to put before a command. The paths must exist, and may lie inside hidden ones."""
        mounts = [
            *self._mounts,
            *(_bind("--ro-bind", path) for path in readable),
            *(_bind("--bind", path) for path in writable),
        ]
        # Outer folders first, so that the rule for the nearest one holds.
        mounts.sort(key=lambda mount: len(mount.path.parts))
        options = (option for mount in mounts for option in mount.options)
        return [*self._before, *options, *self._after, "--"]


def _system_mounts() -> tuple[str, ...]:
    if os.geteuid() == 0:
        # Root could read any file from the disk's device, so it gets only the harmless devices.
        return ("--bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
    # PostgreSQL keeps shared memory in /dev/shm, under this same user.
    return ("--dev-bind", "/", "/", "--tmpfs", "/dev/shm", "--proc", "/proc")


def _bind(option: str, path: Path) -> _Mount:
    real = path.resolve()
    return _Mount(real, (option, str(real), str(real)))


def _cover(path: Path) -> _Mount:
    """Hide a path, and fix it in place.

    A script that renamed a folder above it would uncover it for later scripts. Linux refuses to
    rename a mount point, so each such folder is made one, in a stack that lies under the cover.
    Mounting them where they are would break renames between a script's own files.
    """
    if path.is_file():
        return _Mount(path, ("--ro-bind", os.devnull, str(path)))
    pins = (
        option
        for folder in path.parents[:-1]
        if _may_be_renamed(folder)
        for option in ("--bind", str(folder), str(path))
    )
    return _Mount(path, (*pins, "--tmpfs", str(path)))


def _may_be_renamed(folder: Path) -> bool:
    if not folder.exists() or folder.is_mount():
        return False
    return os.access(folder.parent, os.W_OK) or folder.parent.stat().st_uid == os.geteuid()
