"""The runner's files on its own machine."""

import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Box:
    """One step's folder: all of the runner's files that its process can see.

    The process can put anything here, so the runner reads only the output, and with care.
    """

    path: Path

    @property
    def work(self) -> Path:
        return self.path / "work"

    @property
    def input(self) -> Path:
        return self.path / "input.json"

    @property
    def output(self) -> Path:
        return self.path / "output.json"

    @property
    def connections(self) -> Path:
        return self.path / "connections.json"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def main(self) -> Box:
        return Box(self.path / "main")

    @property
    def deliver(self) -> Box:
        return Box(self.path / "deliver")

    @property
    def plan(self) -> Path:
        return self.path / "plan.json"

    @property
    def progress(self) -> Path:
        return self.path / "progress.json"


def remove_tree(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():  # A script left folders that even their owner may not enter or change.
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    with suppress(OSError):
                        folder.chmod(0o700)
        shutil.rmtree(path, ignore_errors=True)


def remove_unused(folder: Path, pattern: str, seconds: float) -> None:
    """Remove the matches that nothing has touched for this long."""
    for path in folder.glob(pattern):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - seconds:
                remove_tree(path) if path.is_dir() else path.unlink()
