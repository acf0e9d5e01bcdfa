"""Decides what a script may read and write, and whether this machine can enforce that."""

import errno
import json
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import structlog

from tickbook.core.errors import Invalid
from tickbook.executors.local.sandbox import enforce, kernel, places
from tickbook.executors.local.sandbox.access import (
    DOTFILES,
    HIDDEN,
    READ,
    WRITE,
    Access,
    parent_of,
)
from tickbook.executors.local.sandbox.enforce import confined
from tickbook.home import Home
from tickbook.settings import Runtime, Settings

OLDEST_ABI = 3
"""Before it, Landlock would let a script empty any file of the user's."""

_MOST_SHARED = 1000
_WHY_NO_LANDLOCK = {
    errno.ENOSYS: "the kernel has no Landlock, or a container's seccomp profile blocks it",
    errno.EOPNOTSUPP: "Landlock is switched off; add it to the kernel's lsm= boot option",
    errno.EPERM: "a seccomp profile blocks Landlock's system calls",
}

log = structlog.get_logger()


class NoSandbox(Exception):
    """The sandbox cannot work on this machine. The message gives the cause."""


class Sandbox:
    def __init__(self, home: Path, *, abi: int | None = None, mounts: bool = True) -> None:
        """Raises NoSandbox unless a program is seen to run in it.

        Tests pass an older `abi`, or no `mounts`, to get the sandbox of another machine.
        """
        if sys.platform != "linux":
            raise NoSandbox("it needs Linux")
        self.abi = abi or _landlock_abi()
        if self.abi < OLDEST_ABI:
            raise NoSandbox(
                f"the kernel has Landlock ABI {self.abi}, which cannot stop a script from "
                f"emptying files; it needs ABI {OLDEST_ABI}, from Linux 6.2"
            )
        self._shared: dict[object, Access] = {}
        self._rules = rules = _Rules({str(path): n for path, n in places.system().items()})
        homes = places.user_homes()
        rules |= {str(each / DOTFILES): HIDDEN for each in homes}
        self._never_whole = {str(folder) for path in rules for folder in Path(path).parents}
        """Folders that Landlock has to allow entry by entry, whatever else lies in them."""
        rules.limit(places.dotfiles_elsewhere(homes), HIDDEN)
        rules.limit([*places.caches(), *places.installation()], READ)
        rules.make_read_only(places.needed_by_scripts())
        rules[str(home.resolve())] = HIDDEN
        self._may_mount = mounts and os.geteuid() == 0
        if failure := self._try_out():
            self._may_mount = False
            if failure := self._try_out():
                raise NoSandbox(f"a program could not start in it: {failure}")

    @classmethod
    def for_worker(cls, home: Home, settings: Settings) -> "Sandbox | None":
        """None if scripts are to run without one. Raises Invalid if they must not."""
        if settings.sandbox == "off":
            return None
        try:
            return cls(home.path)
        except NoSandbox as cause:
            if is_required(settings):
                raise Invalid(
                    f"scripts cannot be sandboxed here: {cause}. To run them with the service's "
                    'own rights, set sandbox = "off"',
                    field="sandbox",
                ) from None
            log.warning("scripts have the service's own rights", no_sandbox_because=str(cause))
            return None

    def access(
        self, *, writable: Sequence[Path], readable: Sequence[Path], runtime: Runtime | None = None
    ) -> Access:
        """What a process may reach if these paths, and those of its runtime, are opened to it."""
        rules = self._rules_of(runtime) if runtime else _Rules(self._rules)
        rules.open((path.resolve() for path in readable), READ)
        rules.open((path.resolve() for path in writable), WRITE)
        mounts = self._to_mount(rules) if self._may_mount else {}
        return Access(self.abi, {p: n for p, n in rules.items() if p not in mounts}, mounts)

    def shared_access(self, runtime: Runtime, readable: Sequence[Path]) -> Access:
        """What all the runs of one runtime and one environment may reach."""
        key = (runtime.model_dump_json(), *readable)
        if key not in self._shared:
            if len(self._shared) >= _MOST_SHARED:  # Each new lock file makes a new environment.
                self._shared.clear()
            self._shared[key] = self.access(writable=[], readable=readable, runtime=runtime)
        return self._shared[key]

    def command(self, *, writable: Sequence[Path], readable: Sequence[Path]) -> list[str]:
        """What to put before a command that the keeper does not start, to sandbox it."""
        access = self.access(writable=writable, readable=readable)
        return [sys.executable, "-P", "-m", enforce.__name__, json.dumps(vars(access))]

    def allows_new_files_in(self, folder: str) -> bool:
        rules = self.access(writable=[], readable=[]).rules
        beneath = (level for path, level in rules.items() if path.startswith(f"{folder}/"))
        return min([self._rules.level_of(folder), *beneath]) == WRITE

    def _rules_of(self, runtime: Runtime) -> "_Rules":
        rules = _Rules(self._rules)
        launcher = [word for word in runtime.launcher[:1] if os.path.isabs(word)]
        folders = [parent_of(word) for word in launcher if parent_of(word).endswith("/bin")]
        rules.make_read_only(Path(word).resolve() for word in launcher)
        rules.make_read_only(places.programs([*folders, *os.get_exec_path(runtime.env)]))
        rules.open((path.resolve() for path in runtime.readable), READ)
        rules.open((path.resolve() for path in runtime.writable), WRITE)
        return rules

    def _to_mount(self, rules: "_Rules") -> dict[str, int]:
        """The rules for restricted paths that lie in data folders, and for all inside them.

        Landlock can restrict /data/tickbook only by also refusing new files in /data itself. A
        mount has no such side effect, but only root outside a container may make one.
        """
        # Only a folder can be covered, so a hidden file is left to Landlock.
        mountable = {path: n for path, n in rules.items() if n > HIDDEN or os.path.isdir(path)}
        unmountable = rules.keys() - mountable.keys()
        never_whole = self._never_whole | {str(f) for p in unmountable for f in Path(p).parents}
        outermost = [
            path
            for path, level in mountable.items()
            if level < WRITE
            and parent_of(path) not in never_whole
            and rules.level_of(parent_of(path)) == WRITE
        ]
        prefixes = tuple(f"{path}/" for path in outermost)
        mounts = {path: n for path, n in mountable.items() if f"{path}/".startswith(prefixes)}
        # A file's folder is mounted too, so that it and those above it cannot be renamed.
        mounts |= {parent_of(path): WRITE for path in outermost if os.path.isfile(path)}
        return dict(sorted(mounts.items()))

    def _try_out(self) -> Exception | None:
        trial = partial(subprocess.run, ["/bin/sh", "-c", ":"], check=True, env={}, timeout=30)
        try:
            if self._may_mount:
                confined(Access(self.abi, {}, {"/usr": READ}), lambda: None)
            confined(self.access(writable=[], readable=[]), trial)
        except (OSError, subprocess.SubprocessError) as error:
            return error
        return None


def is_required(settings: Settings) -> bool:
    """Whether a worker refuses to start where the sandbox cannot work."""
    return settings.sandbox == "required" or (
        settings.sandbox == "auto" and sys.platform == "linux"
    )


class _Rules(dict[str, int]):
    """Levels by path. A rule that would change nothing is left out, since each costs a launch."""

    def level_of(self, path: str) -> int:
        while path not in self:
            parent, _, name = path.rpartition("/")
            if name.startswith(".") and f"{parent}/{DOTFILES}" in self:
                return HIDDEN
            path = parent or "/"
        return self[path]

    def limit(self, paths: Iterable[Path], level: int) -> None:
        for path in sorted(map(str, paths)):
            if path != "/" and self.level_of(path) > level:
                self[path] = level

    def open(self, paths: Iterable[Path], level: int) -> None:
        for path in sorted(map(str, paths)):
            if self.level_of(path) < level:
                self[path] = level

    def make_read_only(self, paths: Iterable[Path]) -> None:
        listed = list(paths)
        self.limit(listed, READ)
        self.open(listed, READ)


def _landlock_abi() -> int:
    try:
        return kernel.landlock_abi()
    except OSError as error:
        raise NoSandbox(_WHY_NO_LANDLOCK.get(error.errno or 0, str(error))) from None
