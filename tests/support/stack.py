"""A real `tickbook up`, in a process and a home of its own."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from tests.support.waiting import wait_for
from tickbook.core.errors import Conflict
from tickbook.executors.local.keeper import end_keeper
from tickbook.home import Home
from tickbook.stack.processes import Processes

TICKBOOK = [sys.executable, "-m", "tickbook"]
DEFAULTS = {"TICKBOOK_MIN_INTERVAL": "1", "TICKBOOK_MAX_SCHEDULES": "1000"}
FIRST_START_SECONDS = 150  # It may have to install the servers.


class Stack:
    """`env` and `toml` are settings, and `wrapper` is the words to put before the command.

    Once started it has `url`, `token`, `temporal_address`, `temporal_ui`, `database_url` and
    `http`, a client signed in as the first owner. A restart changes the addresses.
    """

    def __init__(self, folder, *, env=None, toml=None, port=0, wrapper=()):
        self.home = Home(Path(folder).resolve() / "home")
        self.home.create()
        self.log_file = Path(folder) / f"up-{uuid.uuid4().hex[:8]}.log"
        self.log_file.touch()
        self.wrapper = wrapper
        self.command = [*wrapper, *TICKBOOK, "up", "--port", str(port)]
        # The developer's own settings must never aim a test at real servers.
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("TICKBOOK_", "TEMPORAL_", "AWS_"))
        }
        self.env = inherited | DEFAULTS | {"TICKBOOK_HOME": str(self.home.path)} | (env or {})
        if toml is not None:
            self.home.settings_file.write_text(toml)
        self.process = None
        self.http = None

    def launch(self):
        """Start `up` without waiting for it."""
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self

    def start(self):
        self.home.client_file.unlink(missing_ok=True)
        self.launch()
        wait_for(
            lambda: self.home.client_file.exists() or self.process.poll() is not None,
            FIRST_START_SECONDS,
        )
        assert self.process.poll() is None, f"up ended before it was ready:\n{self.output()}"
        client = json.loads(self.home.client_file.read_text())
        servers = json.loads(self.home.servers_file.read_text())
        self.url = client["url"]
        self.token = client["token"]
        self.temporal_address = client["temporal_address"]
        self.temporal_ui = client["temporal_ui"]
        self.database_url = servers.get("database_url") or self.env.get("TICKBOOK_DATABASE_URL")
        if self.http:
            self.http.close()
        self.http = self.client(self.token)
        return self

    def client(self, token):
        """A client that carries `token`, or none."""
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=30, trust_env=False)

    def stop(self, request=signal.SIGTERM):
        """Stop `up` as a user would, and return its exit status."""
        self.process.send_signal(request)
        return self.process.wait(60)

    def kill(self, part=None):
        """kill -9 of "postgres", "temporal", "worker" or "api"; by default, of `up` itself."""
        if part:
            os.kill(self.pid(part), signal.SIGKILL)
        else:
            self.process.kill()
            self.process.wait()

    def pid(self, part):
        """The part's latest process id, or None before its first start."""
        with suppress(FileNotFoundError, KeyError):
            return json.loads((self.home.path / "pids.json").read_text())[part]["pid"]
        return None

    def healthy(self):
        with suppress(httpx.TransportError):
            reply = self.http.get("/healthz")
            return reply.status_code == 200 and reply.json()["workers"] >= 1
        return False

    def output(self):
        return self.log_file.read_text(errors="replace")

    def processes(self):
        """Every live process of this home, found without trusting `up`'s own record."""
        home = str(self.home.path)
        return [
            process
            for process in psutil.process_iter(["name", "status", "environ", "cwd", "cmdline"])
            if process.info["status"] != psutil.STATUS_ZOMBIE
            and process.pid != os.getpid()
            and (
                (process.info["environ"] or {}).get("TICKBOOK_HOME") == home
                or any(
                    Path(word).is_relative_to(home)
                    for word in [process.info["cwd"] or "", *(process.info["cmdline"] or [])]
                )
            )
        ]

    def close(self):
        """Leave nothing running, whatever the test did."""
        if self.http:
            self.http.close()
        if not self.process:
            return
        try:
            self.stop()
        finally:
            self.kill()
            if self.process.returncode < 0:
                # A thread, since a test may call this from inside an event loop.
                with ThreadPoolExecutor() as pool:
                    pool.submit(asyncio.run, self._end_leftovers()).result()

    async def _end_leftovers(self):
        with suppress(Conflict):
            async with Processes(self.home).in_charge():
                end_keeper(self.home.runner)
