"""Workers and API processes with homes of their own, which reach their servers only by TLS."""

import secrets
import threading
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import httpx

from tests.operations.tls import Authority, Proxies
from tests.support import wait_for
from tests.support.client import Api, unique
from tests.support.cluster import launch
from tests.support.servers import sql, temporal
from tickbook.executors.local.keeper import end_keeper
from tickbook.home import Home
from tickbook.stack import postgres
from tickbook.stack.network import LOOPBACK, free_port

START_SECONDS = 90


class Monitor(HTTPServer):
    def __init__(self):
        calls = self.calls = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                calls.append(self.path)
                self.send_response_only(200)
                self.end_headers()

        super().__init__((LOOPBACK, 0), Handler)
        self.url = f"http://{LOOPBACK}:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class Deployment(ExitStack):
    """It borrows a stack's two servers, with a database and a namespace of its own in them."""

    def __init__(self, stack, folder):
        super().__init__()
        self._stack, self.folder, self.processes = stack, folder, {}

    def prepare(self):
        stack, name = self._stack, unique("production").replace("-", "_")
        sql(stack.database_url, f"CREATE DATABASE {name}")
        self.database_url = stack.database_url.replace("@/postgres?", f"@/{name}?")
        self.client_env = postgres.client_environment(stack.database_url) | {"PGDATABASE": name}
        temporal(stack, "operator", "namespace", "create", "--namespace", name)
        authority = Authority(self.folder / "tls")
        socket = f"{self.client_env['PGHOST']}/{postgres.SOCKET_FILE}"
        proxies = self.enter_context(closing(Proxies(authority, socket, stack.temporal_address)))
        self.monitor = self.enter_context(closing(Monitor()))
        login = f"{postgres.ROLE}:{self.client_env['PGPASSWORD']}"
        self.env = stack.env | {
            "TICKBOOK_HOME": str(self.folder / "operator"),
            "TICKBOOK_SECRET_KEY": secrets.token_hex(32),
            "TICKBOOK_DATABASE_URL": f"postgresql://{login}@{proxies.postgres}/{name}"
            f"?sslmode=verify-full&sslrootcert={authority.root}",
            "TEMPORAL_ADDRESS": proxies.temporal,
            "TEMPORAL_NAMESPACE": name,
            "TEMPORAL_TLS": "true",
            "TEMPORAL_TLS_SERVER_CA_CERT_PATH": str(authority.root),
            "TEMPORAL_TLS_CLIENT_CERT_PATH": str(authority.certificate),
            "TEMPORAL_TLS_CLIENT_KEY_PATH": str(authority.key),
            "TICKBOOK_LOG_RETENTION_DAYS": "1",
            "TICKBOOK_ITEM_RETENTION_DAYS": "1",
            "NO_PROXY": LOOPBACK,
        }

    def start(self):
        """All four at once, on an empty database."""
        ports = {"api-1": free_port(), "api-2": free_port()}
        for name, port in ports.items():
            self.launch("api", name, TICKBOOK_PORT=str(port))
        self.start_workers()
        urls = [f"http://{LOOPBACK}:{port}" for port in ports.values()]

        def ready():
            assert not [name for name, each in self.processes.items() if each.poll() is not None]
            return all(workers_seen_by(url) == 2 for url in urls)

        wait_for(ready, START_SECONDS)
        (token_file,) = self.folder.glob("*/owner.token")
        headers = {"Authorization": f"Bearer {token_file.read_text().strip()}"}
        clients = [
            httpx.Client(base_url=url, headers=headers, timeout=30, trust_env=False) for url in urls
        ]
        self.apis = [Api(SimpleNamespace(http=self.enter_context(each))) for each in clients]

    def start_workers(self):
        for name in ("worker-1", "worker-2"):
            self.start_worker(name)

    def start_worker(self, name):
        self.launch("worker", name, TICKBOOK_HEARTBEAT_URL=f"{self.monitor.url}/{name}")

    def launch(self, module, name, **settings):
        home = Home(self.folder / name)
        self.callback(end_keeper, home.runner)
        self.processes[name] = process = launch(module, home, self.env | settings)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def stop(self, *names):
        for name in names:
            self.processes[name].terminate()
        assert [self.processes[name].wait(30) for name in names] == [0] * len(names)


def workers_seen_by(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/healthz", trust_env=False).json()["workers"]
    return None
