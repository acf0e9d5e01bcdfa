"""The embedded Temporal server and its UI, on loopback, as `temporal-dev.yaml` sets them."""

import asyncio
import json
import shutil
import signal
from asyncio.subprocess import Process
from pathlib import Path
from typing import Any

import yaml

from tickbook.stack import tools
from tickbook.stack.cpus import CPU_COUNT
from tickbook.stack.network import LOOPBACK, PROBE_INTERVAL_SECONDS, ask, free_port
from tickbook.stack.processes import Processes, environment_without
from tickbook.stack.supervisor import Part

NAME = "temporal"
SETTINGS_FILE = Path(__file__).parents[2] / "temporal-dev.yaml"
DATABASE_FILE = "temporal.db"
UI_PORT_OFFSET = 1000
GRPC_PORT_OFFSET = 2000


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
        self.configured = asyncio.Event()
        self.part = Part(NAME, self._launch, signal.SIGTERM, grace_seconds=5)

    async def _launch(self) -> Process:
        await self._processes.install(NAME, tools.TEMPORAL)
        self._clear_unusable_database()
        http_port = free_port()
        server = await self._processes.start(
            NAME,
            self._command(http_port),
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
