"""Each contender is a context manager that runs a Load, and stops its processes on exit."""

import asyncio
import subprocess
import sys
import threading
import time
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from uv import find_uv_bin

from benchmarks.probe import sleep_until
from tests.support import Stack, release
from tests.support.client import Api
from tests.support.s3 import S3
from tickbook.home import Home
from tickbook.stack.cpus import CPU_COUNT
from tickbook.stack.postgres import postgres_only
from tickbook.stack.processes import Processes
from tickbook.stack.supervisor import Supervisor
from tickbook.stack.temporal import Temporal

PEERS = Path(__file__).parent / "peers"
DBOS_VERSION = "3.9.0"
DBOS_ENVIRONMENT = Path(sys.prefix) / "peers" / f"dbos-{DBOS_VERSION}"


@contextmanager
def tickbook(load, *, max_running=None, in_s3=False, metered=False, first_in=None, env=()):
    """Run Tickbook as shipped, except for the quota, `max_running` and the shortest interval."""
    env = {
        "TICKBOOK_MAX_SCHEDULES": "20000",
        "TICKBOOK_MAX_RUNNING": str(max_running or max(load.count, 32)),
        **dict(env),
    }
    runtime = f"[runtimes.probe]\nlauncher = {load.launcher!r}"
    with ExitStack() as held:
        if in_s3:
            s3 = held.enter_context(closing(S3(load.folder / "s3.log"))).start()
            env |= s3.env
        stack = held.enter_context(closing(Stack(load.folder, env=env, toml=runtime)))
        api = Api(stack.start())
        assert all(worker["sandboxed"] for worker in api.all("/workers"))
        if metered:
            api.post("/credits/grants", {"amount_micros": 10**15})
        if in_s3:
            uri = s3.put(s3.create_bucket(), f"probe{load.ending}", load.source)
        else:
            uri = api.script(load.source, load.ending)
        load.begin_in(first_in or min(load.period, 30) + load.count / 40)
        body = {
            "interval": f"{load.period}s",
            "start_at": datetime.fromtimestamp(load.first, UTC).isoformat(),
            "definition": {"uri": uri},
            "runtime": "probe",
            "args": [str(load.record)],
        }
        apply(api, [{"name": f"s{n}", **body} for n in range(load.count)])
        yield api


def last_release(load, **options):
    return tickbook(load, env=release.unpack(load.folder / "release"), **options)


def apply(api, schedules):
    api.post("/schedules/apply", {"schedules": schedules}, timeout=600)


@contextmanager
def dbos(load):
    with dbos_and_database(load) as (python, url):
        load.begin_in(6 + load.count / 100)
        app = (PEERS / "dbos_app.py", url, load.count, _cron(load))
        with running(python, *app, *load.command) as process:
            yield process


@contextmanager
def dbos_and_database(load):
    """A Python that has DBOS, and the URL of a PostgreSQL that is set up as Tickbook's is."""
    python = DBOS_ENVIRONMENT / "bin" / "python"
    if not python.exists():
        uv = find_uv_bin()
        subprocess.check_call([uv, "venv", "-q", "--python", sys.executable, DBOS_ENVIRONMENT])
        install = ["pip", "install", "-q", "--compile-bytecode", f"dbos=={DBOS_VERSION}"]
        subprocess.check_call([uv, *install, "--python", python])
    with _in_background(postgres_only(_home(load))) as url:
        yield python, url


@contextmanager
def temporal_schedules(load):
    with _in_background(_temporal(_home(load))) as address:
        load.begin_in(5 + load.count / 30)
        timing = (load.count, load.first, load.period)
        with running(sys.executable, PEERS / "temporal_app.py", address, *timing, *load.command):
            yield


@contextmanager
def bare_launch(load):
    """One loop that starts the processes, with nothing recorded and nothing in its way."""
    stop = threading.Event()

    def launch():
        number = 0
        while not stop.wait(load.tick(number) - 0.1 - time.time()):
            sleep_until(load.tick(number))
            for process in [subprocess.Popen(load.command) for _ in range(load.count)]:
                process.wait()
            number += 1

    load.begin_in(1)
    (thread := threading.Thread(target=launch)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


CONTENDERS = {
    "Tickbook": tickbook,
    "Tickbook 0.1.3": last_release,
    "DBOS": dbos,
    "Temporal Schedules": temporal_schedules,
    "Bare launch": bare_launch,
}


def _cron(load):
    """With seconds first. The period must divide an hour."""
    ticks = range(load.first % load.period, 3600, load.period)
    fields = [{tick % 60 for tick in ticks}, {tick // 60 for tick in ticks}]
    return " ".join(",".join(map(str, sorted(field))) for field in fields) + " * * * *"


def _home(load):
    (home := Home(load.folder / "home")).create()
    return home


@asynccontextmanager
async def _temporal(home):
    """Tuned as Tickbook's own is, but on all cores, and with its schedules' start rate raised."""
    processes = Processes(home)
    async with processes.in_charge():
        server = Temporal(processes, 0)
        server._settings["dynamic_config"]["worker.schedulerNamespaceStartWorkflowRPS"] = 20_000
        server._settings["environment"]["GOMAXPROCS"] = str(CPU_COUNT)
        async with Supervisor(processes).running(server.part):
            await server.configured.wait()
            yield server.address


@contextmanager
def _in_background(server):
    """Holds an asynchronous context open on a loop of its own, which idles meanwhile."""
    with asyncio.Runner() as runner:
        held = AsyncExitStack()
        try:
            yield runner.run(held.enter_async_context(server))
        finally:
            runner.run(held.aclose())


@contextmanager
def running(*command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([str(word) for word in command], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
