"""The embedded Temporal server and its UI, on loopback, as `temporal-dev.yaml` sets them."""

import asyncio
import json
import re
import shutil
import signal
from asyncio.subprocess import Process
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from tickbook.stack import tools
from tickbook.stack.cpus import CPU_COUNT
from tickbook.stack.network import LOOPBACK, PROBE_INTERVAL_SECONDS, ask, free_port
from tickbook.stack.processes import LOG_ROTATION_BYTES, Processes, environment_without
from tickbook.stack.supervisor import Part, say

NAME = "temporal"
SETTINGS_FILE = Path(__file__).parents[2] / "temporal-dev.yaml"
DATABASE_FILE = "temporal.db"
UI_PORT_OFFSET = 1000
GRPC_PORT_OFFSET = 2000
LOG_CHECK_SECONDS = 0.5
# The server goes on answering with a damaged file, and says so only in its log. Checking the file
# at each start would mean reading gigabytes, and would miss damage that is done later.
DAMAGE = re.compile(
    rb"database disk image is malformed|file is not a database|no such table"
    rb"|corrupted history event batch"
)
# A busy Go program wakes a thread every 70 microseconds, which takes a tenth of the server's time.
# With this, Linux may put off each of its timers by a millisecond.
_WITH_COARSE_TIMERS = (
    *("/bin/sh", "-c"),
    '{ echo 1000000 >/proc/self/timerslack_ns; } 2>/dev/null; exec "$0" "$@"',
)


class Temporal:
    def __init__(self, processes: Processes, api_port: int) -> None:
        """Ports follow from the API's where they are free, so that links to the UI last."""
        self._processes = processes
        self._folder = processes.home.path / NAME
        self._unfinished = self._folder / "unfinished"
        self._settings: dict[str, Any] = yaml.safe_load(SETTINGS_FILE.read_bytes())
        self._port = free_port(api_port and api_port + GRPC_PORT_OFFSET)
        self._ui_port = free_port(api_port and api_port + UI_PORT_OFFSET)
        self.address = f"{LOOPBACK}:{self._port}"
        self.ui = f"http://{LOOPBACK}:{self._ui_port}"
        self._log = processes.log_file(NAME)
        self._log_read_to = self._log.stat().st_size if self._log.exists() else 0
        self._damaged = False
        self.configured = asyncio.Event()
        self.part = Part(NAME, self._launch, signal.SIGTERM, grace_seconds=5)

    async def watch(self) -> None:
        """Kill the server if its file is damaged, so that it starts again with a new one."""
        while True:
            await asyncio.sleep(LOG_CHECK_SECONDS)
            if self._read_log():
                await self._processes.stop(NAME, signal.SIGKILL, 1)

    def _read_log(self) -> bool:
        """Whether the new lines tell of damage. A log that has grown large is then emptied."""
        news = b""
        with suppress(OSError), self._log.open("r+b") as log:
            log.seek(self._log_read_to if self._log_read_to <= self._log.stat().st_size else 0)
            news = log.read()
            self._log_read_to = log.tell()
            if self._log_read_to > LOG_ROTATION_BYTES:
                self._log_read_to = log.truncate(0)
        found = bool(DAMAGE.search(news))
        self._damaged |= found
        return found

    def _set_aside_if_damaged(self) -> None:
        self._read_log()
        if self._damaged and self._folder.exists():
            aside = self._folder.with_name(f"{NAME}.damaged")
            shutil.rmtree(aside, ignore_errors=True)
            self._folder.rename(aside)
            say(f"Temporal's data is damaged; it is now in {aside}. Schedules go on from receipts")
        self._damaged = False

    async def _launch(self) -> Process:
        await self._processes.install(NAME, tools.TEMPORAL)
        self._set_aside_if_damaged()
        self._clear_unusable_database()
        http_port = free_port()
        server = await self._processes.start(
            NAME,
            [*_WITH_COARSE_TIMERS, *self._command(http_port)],
            env=_threads() | environment_without("TEMPORAL_") | self._settings["environment"],
            cwd=self._folder,
            logged=True,
        )
        while server.returncode is None:
            if await self._set_retention(http_port):
                self._unfinished.unlink(missing_ok=True)
                self.configured.set()
                break
            await asyncio.sleep(PROBE_INTERVAL_SECONDS)
        return server

    def _clear_unusable_database(self) -> None:
        """The server makes its tables only where there is no file, and fails on a half-made one."""
        database = self._folder / DATABASE_FILE
        if self._unfinished.exists() or not database.exists() or database.stat().st_size == 0:
            if self._folder.exists():
                shutil.rmtree(self._folder)
            self._folder.mkdir(mode=0o700)
            self._unfinished.touch()

    def _command(self, http_port: int) -> list[str | Path]:
        attributes, pragmas, dynamic = (
            self._settings[key] for key in ("search_attributes", "sqlite_pragmas", "dynamic_config")
        )
        return [
            tools.program("temporal"),
            "server",
            "start-dev",
            "--disable-config-file",
            "--log-level=error",
            f"--ip={LOOPBACK}",
            f"--port={self._port}",
            f"--ui-port={self._ui_port}",
            f"--http-port={http_port}",
            # Relative, since the server puts it in a URL, where a home's `?` or `#` would end it.
            f"--db-filename={DATABASE_FILE}",
            *(f"--search-attribute={name}={kind}" for name, kind in attributes.items()),
            *(f"--sqlite-pragma={name}={value}" for name, value in pragmas.items()),
            *(f"--dynamic-config-value={key}={json.dumps(v)}" for key, v in dynamic.items()),
        ]

    async def _set_retention(self, http_port: int) -> bool:
        """The command line has no flag for it. False until the server answers."""
        seconds = self._settings["retention_days"] * 86_400
        change = {"config": {"workflowExecutionRetentionTtl": f"{seconds}s"}}
        reply = await ask(LOOPBACK, http_port, "/api/v1/namespaces/default/update", change)
        return reply is not None


def _threads() -> dict[str, str]:
    """Of two cores the worker needs one. Kept to the other, Temporal does a seventh less work."""
    return {"GOMAXPROCS": "1"} if CPU_COUNT == 2 else {}
