"""What one process may reach, as the worker tells it to the keeper."""

from dataclasses import dataclass, replace

# What a process may do with a path and all beneath it. Each level includes those before it.
HIDDEN, READ, CONNECT, WRITE = range(4)

DOTFILES = ".*"
"""As the last part of a rule's path, this stands for every name that begins with a dot."""


@dataclass(frozen=True)
class Access:
    """Paths are absolute and resolved, and the nearest rule holds."""

    abi: int
    rules: dict[str, int]
    """The levels that Landlock enforces."""
    mounts: dict[str, int]
    """The levels that mounts enforce, outer folders first. Landlock allows all that they hold."""
    folder: str | None = None
    """A folder of the process's own, if Landlock must allow it."""

    def with_folder(self, folder: str) -> "Access":
        """Let it also write in a folder that no rule lies beneath."""
        if folder.startswith(tuple(f"{path}/" for path in self.mounts)):
            return replace(self, mounts=self.mounts | {folder: WRITE})
        return replace(self, folder=folder)


def parent_of(path: str) -> str:
    return path.rpartition("/")[0] or "/"
