"""Where a run's files are on the worker's disk."""

from dataclasses import dataclass
from pathlib import Path

from tickbook.files import remove_tree as remove_tree
from tickbook.home import Home


def runs_folder(home: Home) -> Path:
    return home.runner / "runs"


@dataclass(frozen=True)
class Box:
    """One step's folder, which is the only part of the home that its processes can write.

    They can put anything here, so the runner reads only the output, and does not trust it.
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
    def staged(self) -> Path:
        return self.path / "plan.json"

    @property
    def checkpoint(self) -> Path:
        return self.path / "progress.json"
