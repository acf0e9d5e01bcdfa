"""A real Ray cluster, in a network namespace that has only loopback, and a stack beside it.

Ray asks cloud providers' metadata addresses where it is. In the namespace it can reach nothing.
The tests stay outside, and come in through Unix sockets.
"""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from tests.support import programs
from tests.support.node import plain_python_path
from tests.support.stack import Stack
from tests.support.waiting import wait_for

RAY_PORT, API_PORT = 8265, 8470
"""Nothing else listens in the namespace, so the usual ports are free."""

_HOLDER = """
import asyncio, fcntl, socket, struct, sys

SET_INTERFACE_FLAGS, UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []

async def pump(reader, writer):
    try:
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
    finally:
        writer.close()

def relay_to(port):
    async def relay(reader, writer):
        try:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))
        except OSError:
            writer.close()
    return relay

async def main(folder, *ports):
    servers = [await asyncio.start_unix_server(relay_to(p), f"{folder}/{p}") for p in ports]
    print(flush=True)
    await asyncio.to_thread(sys.stdin.read)

asyncio.run(main(*sys.argv[1:]))
"""


class Ray:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.token = secrets.token_hex(16)
        # The path of a Unix socket must be short, and Ray keeps its own in here too.
        self.sockets = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))
        user = ["--user", "--map-current-user", "--keep-caps"] if os.geteuid() else []
        holder = [sys.executable, "-c", _HOLDER, self.sockets, str(RAY_PORT), str(API_PORT)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = subprocess.Popen(["unshare", *user, "--net", *holder], **pipes)
        assert self._holder.stdout.readline(), "could not make a network namespace"
        same_user = ["--user", "--preserve-credentials"] if user else []
        self.enter = ["nsenter", f"--target={self._holder.pid}", "--net", *same_user]
        self.http = self.client(RAY_PORT, self.token)
        self._process = None

    def launch(self, **variables):
        env = {
            "PATH": plain_python_path(self.folder / "bin"),
            "HOME": str(self.folder),
            "TMPDIR": str(self.folder),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_memory_monitor_refresh_ms": "0",
        }
        options = [
            *("--head", "--block", "--disable-usage-stats", "--node-ip-address=127.0.0.1"),
            *("--num-cpus=2", "--num-gpus=1", f"--object-store-memory={80 * 2**20}"),
            f"--temp-dir={self.sockets}/ray",
        ]
        with (self.folder / "ray.log").open("ab") as log:
            self._process = subprocess.Popen(
                [*self.enter, programs.ray(), "start", *options],
                env=env | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self

    def wait_until_ready(self):
        def answers():
            assert self._process.poll() is None, (self.folder / "ray.log").read_text()
            with suppress(httpx.TransportError):
                return self.http.get("/api/jobs/").is_success
            return False

        wait_for(answers, 120)
        return self

    def client(self, port, token):
        return httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            transport=httpx.HTTPTransport(uds=f"{self.sockets}/{port}"),
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=30,
        )

    def jobs(self):
        return {job["submission_id"]: job for job in self.http.get("/api/jobs/").json()}

    def close(self):
        """`ray stop` would end every Ray on the machine, so this ends only what it started."""
        if self._process:
            with suppress(psutil.Error):
                for process in psutil.Process(self._process.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        process.kill()
            self._process.kill()
            self._process.wait()
        self._holder.communicate()
        shutil.rmtree(self.sockets, ignore_errors=True)


class StackBesideRay(Stack):
    def __init__(self, folder, ray, *, env=None, **options):
        env = {"RAY_AUTH_TOKEN": ray.token} | (env or {})
        super().__init__(folder, env=env, port=API_PORT, wrapper=ray.enter, **options)
        self.ray = ray

    def client(self, token):
        return self.ray.client(API_PORT, token)
