"""Where things lie in the data folder. Light to import, since every CLI call needs it."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import platformdirs


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def locate(cls) -> "Home":
        chosen = os.environ.get("TICKBOOK_HOME") or platformdirs.user_data_dir("tickbook")
        return cls(Path(chosen).expanduser().resolve())

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)

    @property
    def settings_file(self) -> Path:
        return self.path / "tickbook.toml"

    @property
    def client_file(self) -> Path:
        """How the CLI reaches the API. `tickbook up` writes it once ready."""
        return self.path / "client.json"

    @property
    def servers_file(self) -> Path:
        """The settings that point at the embedded servers, for as long as they run."""
        return self.path / "servers.json"

    @property
    def secret_key_file(self) -> Path:
        return self.path / "secret.key"

    @property
    def owner_token_file(self) -> Path:
        """The first owner's API key. The API writes it when it finds an empty database."""
        return self.path / "owner.token"

    @property
    def witness_file(self) -> Path:
        """What the worker has committed, by which it finds a database that lost commits."""
        return self.path / "witness.json"

    @property
    def postgres(self) -> Path:
        return self.path / "postgres"

    @property
    def runner(self) -> Path:
        """The worker's own files: its keeper, run folders, script cache and environments."""
        return self.path / "runner"


def write_private(path: Path, text: str, *, replace: bool = True) -> None:
    """Write a file that only its owner can read: whole and on disk, or not at all."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.touch(mode=0o600)
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if replace:
            draft.replace(path)
        else:
            path.hardlink_to(draft)
