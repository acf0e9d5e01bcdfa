"""`tickbook up`: the servers, the worker and the API, started together and stopped in order."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial

from tickbook.executors.local.disk import make_room
from tickbook.home import Home, write_private
from tickbook.stack.config import read_config
from tickbook.stack.network import LOOPBACK, PROBE_INTERVAL_SECONDS, ask, check_port
from tickbook.stack.postgres import embedded_postgres
from tickbook.stack.processes import Processes, environment_without
from tickbook.stack.supervisor import Part, Supervisor, say
from tickbook.stack.temporal import Temporal
from tickbook.stack.tools import POSTGRES, TEMPORAL

WORKER_GRACE_SECONDS = 25
API_GRACE_SECONDS = 7
TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Ready:
    """How to reach a running stack: the content of `client.json`."""

    url: str
    token: str | None = field(repr=False)
    """None if an existing database's first owner was made from another home."""
    temporal_address: str | None
    temporal_ui: str | None


OnReady = Callable[[Ready], Awaitable[None]]


async def up(home: Home, *, port: int | None = None, on_ready: OnReady | None = None) -> None:
    """Run until SIGINT, SIGTERM or SIGHUP. An error in `on_ready` also stops the stack."""
    processes = Processes(home)
    supervisor = Supervisor(processes)
    with _stopping_on_signals(supervisor):
        async with processes.in_charge(), AsyncExitStack() as parts:
            make_room(home)
            await _start(parts, supervisor, port, on_ready)
            await supervisor.ended
            say("stopping")


async def _start(
    parts: AsyncExitStack, supervisor: Supervisor, port: int | None, on_ready: OnReady | None
) -> None:
    """Start every part at once; `parts` stops them in the reverse order."""
    processes = supervisor.processes
    home = processes.home
    config = read_config(home, port)
    port = check_port(config.host, config.port)
    servers: dict[str, object] = {"port": port}
    env = dict(os.environ)

    if config.embed_postgres:
        postgres = await parts.enter_async_context(embedded_postgres(processes))
        await parts.enter_async_context(supervisor.running(postgres.part))
        await parts.enter_async_context(supervisor.background(supervisor.keep_installed(POSTGRES)))
        servers["database_url"] = postgres.url
    temporal = None if config.temporal_address else Temporal(processes, config.port)
    if temporal:
        await parts.enter_async_context(supervisor.running(temporal.part))
        await parts.enter_async_context(supervisor.background(temporal.watch()))
        await parts.enter_async_context(supervisor.background(supervisor.keep_installed(TEMPORAL)))
        servers |= {
            "temporal_address": temporal.address,
            "temporal_ui": temporal.ui,
            "embedded": True,
        }
        env = environment_without("TEMPORAL_")
    write_private(home.servers_file, json.dumps(servers))

    env |= {"TICKBOOK_HOME": str(home.path), "TICKBOOK_PORT": str(port)}
    api = _service(processes, "api", env, signal.SIGTERM, API_GRACE_SECONDS)
    await parts.enter_async_context(supervisor.running(api))
    parts.callback(_end_keeper, home)
    # On SIGTERM a worker leaves its scripts to the next one. SIGUSR1 says that none will come.
    worker = _service(processes, "worker", env, signal.SIGUSR1, WORKER_GRACE_SECONDS)
    await parts.enter_async_context(supervisor.running(worker))

    async def announce() -> None:
        host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(config.host, config.host)
        if temporal:
            await temporal.configured.wait()
        await _until_healthy(host, port)
        token_file = home.owner_token_file
        ready = Ready(
            url=f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}",
            token=token_file.read_text().strip() if token_file.exists() else None,
            temporal_address=temporal.address if temporal else config.temporal_address,
            temporal_ui=temporal.ui if temporal else config.temporal_ui,
        )
        write_private(home.client_file, json.dumps(asdict(ready), indent=2))
        supervisor.was_ready = True
        if on_ready:
            await on_ready(ready)

    await parts.enter_async_context(supervisor.background(announce()))


def _service(
    processes: Processes,
    module: str,
    env: Mapping[str, str],
    stop_signal: signal.Signals,
    grace_seconds: float,
) -> Part:
    # -P keeps a `worker.py` or `api` in the user's current folder from being run in its place.
    launch = partial(processes.start, module, [sys.executable, "-P", "-m", module], env=env)
    return Part(module, launch, stop_signal, grace_seconds)


def _end_keeper(home: Home) -> None:
    from tickbook.executors.local.keeper import end_keeper  # Not worth its memory until now.

    end_keeper(home.runner)


async def _until_healthy(host: str, port: int) -> None:
    reminder = asyncio.get_running_loop().call_later(
        TIMEOUT_SECONDS, say, f"not ready yet; /healthz on port {port} shows what is missing"
    )
    try:
        while True:
            health = await ask(host, port, "/healthz")
            if health and health["database"] and health["temporal"] and health["workers"]:
                return
            await asyncio.sleep(PROBE_INTERVAL_SECONDS)
    finally:
        reminder.cancel()


@contextmanager
def _stopping_on_signals(supervisor: Supervisor) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        signals.append(signal.SIGHUP)
    for number in signals:
        loop.add_signal_handler(number, supervisor.request_stop)
    try:
        yield
    finally:
        for number in signals:
            loop.remove_signal_handler(number)
