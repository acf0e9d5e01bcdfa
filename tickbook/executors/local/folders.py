"""Where a run's files are on the worker's disk."""

from pathlib import Path

from tickbook.home import Home


def runs_folder(home: Home) -> Path:
    return home.runner / "runs"


class Box:
    """One step's folder, which is the only part of the home that its processes can write.

    They can put anything here, so the runner reads only the output, and does not trust it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.work = path / "work"
        self.project = path / "project"
        self.input = path / "input.json"
        self.output = path / "output.json"
        self.connections = path / "connections.json"

    def variables(self) -> dict[str, str]:
        return {
            "TICKBOOK_INPUT_FILE": str(self.input),
            "TICKBOOK_OUTPUT_FILE": str(self.output),
            "TICKBOOK_CONNECTIONS_FILE": str(self.connections),
        }


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.main = Box(path / "main")
        self.deliver = Box(path / "deliver")
        self.staged = path / "plan.json"
        self.checkpoint = path / "progress.json"
