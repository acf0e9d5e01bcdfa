"""The embedded PostgreSQL: its data and its only socket lie in the home, behind a password."""

import asyncio
import os
import re
import secrets
import shutil
import signal
import tempfile
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import psutil

from tickbook.core.errors import TickbookError
from tickbook.home import Home, write_private
from tickbook.stack import copies, tools
from tickbook.stack.network import PROBE_INTERVAL_SECONDS
from tickbook.stack.processes import Processes, environment_without, kill
from tickbook.stack.supervisor import Part

NAME = "postgres"
ROLE = "tickbook"
DATABASE = "postgres"
PORT = 5432
SOCKET_FILE = f".s.PGSQL.{PORT}"
MAX_SOCKET_PATH_BYTES = 103  # On macOS; Linux allows 107.
NOBODY = 65534

SETTINGS = {
    "listen_addresses": "",
    "port": PORT,
    "max_connections": 100,
    "shared_buffers": "64MB",
    "fsync": "on",
    "synchronous_commit": "on",
    "timezone": "UTC",
    "log_timezone": "UTC",
    "log_checkpoints": "off",
    "jit": "off",
    # The usual place, /dev/shm, is open to scripts.
    "dynamic_shared_memory_type": "mmap",
    # These two spare four idle processes.
    "io_method": "sync",
    "max_logical_replication_workers": 0,
}


class Postgres:
    def __init__(self, processes: Processes, folder: Path, socket_folder: Path) -> None:
        self._processes = processes
        self._folder = folder
        self._socket_folder = socket_folder
        self._data = folder / "data"
        self._password_file = folder / "password"
        if not self._data.exists():
            write_private(self._password_file, secrets.token_hex(32))
        elif not self._password_file.exists():
            raise TickbookError(
                f"{self._password_file} is missing: put it back, or give the database a new "
                "password with `tickbook reset-database-password`"
            )
        password = self._password_file.read_text().strip()
        self.url = f"postgresql://{ROLE}:{password}@/{DATABASE}?host={socket_folder}&port={PORT}"
        # SIGINT is the fast shutdown, which does not wait for clients to leave.
        self.part = Part(NAME, self.launch, signal.SIGINT, grace_seconds=20)

    async def launch(self) -> Process:
        if self._data.exists():
            copies.note_start(self._folder)
        await self._processes.install(NAME, tools.POSTGRES)
        await self.clear_remains()
        if not self._data.exists():
            await self._initialize()
        if os.geteuid() == 0 and self._data.stat().st_uid != NOBODY:  # The home was copied.
            for path in (*self._data.rglob("*"), self._data):
                os.chown(path, NOBODY, NOBODY, follow_symlinks=False)
        settings = SETTINGS | {"unix_socket_directories": self._socket_folder}
        flags = (f"--{name}={value}" for name, value in settings.items())
        return await self._start("postgres", "-D", self._data, *flags)

    async def clear_remains(self) -> None:
        """Backends outlive a killed postmaster, and its lock files may name a reused pid."""
        remains = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.name() == NAME and Path(process.cwd()).is_relative_to(self._folder):
                    remains.append(process)
        await kill(remains)
        (self._data / "postmaster.pid").unlink(missing_ok=True)
        (self._folder / f"{SOCKET_FILE}.lock").unlink(missing_ok=True)

    async def until_accepting(self, server: Process) -> None:
        """The postmaster says so in its lock file, which is also how `pg_ctl` waits."""
        while server.returncode is None:
            with suppress(FileNotFoundError):
                if (self._data / "postmaster.pid").read_bytes().split()[-1:] == [b"ready"]:
                    return
            await asyncio.sleep(PROBE_INTERVAL_SECONDS)
        raise TickbookError(f"the database did not start{self._processes.last_words(NAME)}")

    async def _initialize(self) -> None:
        """The data folder gets its name last, so an interrupted attempt is simply made again."""
        draft = self._folder / "draft"
        if draft.exists():
            shutil.rmtree(draft)
        initdb = await self._start(
            "initdb",
            f"--pgdata={draft}",
            f"--username={ROLE}",
            f"--pwfile={self._password_file}",
            "--auth=scram-sha-256",
            # Stretching a random 256-bit password only slows each connection.
            "--set=scram_iterations=1",
            "--locale=C",
            "--encoding=UTF8",
            "--no-instructions",
        )
        if await initdb.wait() != 0:
            raise TickbookError(f"could not create the database{self._processes.last_words(NAME)}")
        draft.rename(self._data)
        copies.note_start(self._folder)

    async def _start(self, program: str, *arguments: str | Path) -> Process:
        return await self._processes.start(
            NAME,
            [*without_root(), tools.program(program), *arguments],
            env=environment_without("PG") | {"LC_ALL": "C", "TZ": "UTC"},
            cwd=self._folder,
            logged=True,
        )


def client_environment(url: str) -> dict[str, str]:
    """Aims `pg_dump` and its kin at an embedded server. Others could read a password in argv."""
    parts = urlsplit(url)
    return environment_without("PG") | {
        "PGHOST": parse_qs(parts.query)["host"][0],
        "PGPORT": str(PORT),
        "PGUSER": ROLE,
        "PGPASSWORD": parts.password or "",
        "PGDATABASE": DATABASE,
    }


def without_root() -> list[str]:
    """The words before a command that refuses to run as root.

    It runs as `nobody`, and keeps root's right to pass file permissions: the home and the tools
    may lie under a folder that only root can enter. A default container grants that right too.
    """
    if os.geteuid() != 0:
        return []
    if not shutil.which("setpriv"):
        raise TickbookError(
            "PostgreSQL refuses to run as root: use another account, or install util-linux"
        )
    return [
        "setpriv",
        f"--reuid={NOBODY}",
        f"--regid={NOBODY}",
        "--clear-groups",
        "--inh-caps=+dac_override",
        "--ambient-caps=+dac_override",
        "--securebits=+no_setuid_fixup",  # Or else access(2) ignores the capability.
    ]


@asynccontextmanager
async def embedded_postgres(processes: Processes) -> AsyncIterator[Postgres]:
    """The home's server, with its address settled but not yet started."""
    folder = processes.home.postgres
    folder.mkdir(mode=0o700, exist_ok=True)
    if (owner := folder.stat().st_uid) != os.geteuid():
        # Going on as root would leave files that their owner could no longer open.
        raise TickbookError(
            f"{folder} belongs to the user with id {owner}: run as that user, "
            "or take the whole home over with chown -R"
        )
    with _fit_for_a_socket(folder) as socket_folder:
        postgres = Postgres(processes, folder, socket_folder)
        try:
            yield postgres
        finally:
            await processes.stop(NAME, postgres.part.stop_signal, postgres.part.grace_seconds)
            await postgres.clear_remains()


@asynccontextmanager
async def postgres_only(home: Home) -> AsyncIterator[str]:
    """Run a stopped home's database by itself, and give its URL once it accepts connections."""
    processes = Processes(home)
    async with processes.in_charge(), embedded_postgres(processes) as postgres:
        await postgres.until_accepting(await postgres.launch())
        yield postgres.url


@contextmanager
def _fit_for_a_socket(folder: Path) -> Iterator[Path]:
    """The folder, or a link to it if its path is too long for a socket or too odd for a URL."""
    socket_path = str(folder / SOCKET_FILE)
    if re.fullmatch(rf"[\w./-]{{,{MAX_SOCKET_PATH_BYTES}}}", socket_path, re.ASCII):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="tickbook-", dir="/tmp") as private:
        link = Path(private, NAME)
        link.symlink_to(folder)
        yield link
