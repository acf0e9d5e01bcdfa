"""The pinned programs that Tickbook installs on first use, in a cache that all homes share."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from tickbook.core.errors import TickbookError


@dataclass(frozen=True)
class Tool:
    """A conda-forge package, in a folder of its own."""

    package: str
    version: str

    @property
    def prefix(self) -> Path:
        return platformdirs.user_cache_path("tickbook") / "tools" / f"{self.package}-{self.version}"

    @property
    def marker(self) -> Path:
        """Lists the tool's files. It is written last, so an interrupted install has none."""
        return self.prefix / ".installed"

    def is_installed(self) -> bool:
        """False also if some of its files are gone, as after a cache cleaner has been by."""
        try:
            files = self.marker.read_text(encoding="utf-8").splitlines()
        except FileNotFoundError:
            return False
        return all((self.prefix / file).exists() for file in files)

    @property
    def install_command(self) -> list[str]:
        # A process of its own, because the installer never gives its memory back.
        return [sys.executable, "-P", "-m", "tickbook.stack.install", self.package, self.version]

    def require_installed(self) -> None:
        if not self.is_installed():
            raise TickbookError(
                f"could not install {self.package} {self.version} from conda-forge into "
                f"{self.prefix}; the first use needs the network",
                code="install_failed",
            )

    def program(self, name: str) -> Path:
        if not self.is_installed():
            subprocess.run(self.install_command, stdin=subprocess.DEVNULL, check=False)
            self.require_installed()
        return self.prefix / "bin" / name


TEMPORAL = Tool("temporalio-cli", "1.7.0")
POSTGRES = Tool("postgresql", "18.6")


def program(name: str) -> Path:
    """The path of `temporal` or of one of PostgreSQL's programs, installed if need be."""
    return (TEMPORAL if name == "temporal" else POSTGRES).program(name)
