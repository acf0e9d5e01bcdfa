import asyncio
import json
import os
import resource
import signal
import sys
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, replace

import psutil
import pytest

from tests.support.waiting import wait_for
from tickbook.core import limits
from tickbook.core.errors import TickbookError
from tickbook.executors.local.keeper import Keeper, Launch, client, end_keeper, tree
from tickbook.executors.local.sandbox.policy import Sandbox
from tickbook.store import runners

pytestmark = pytest.mark.timeout(60)

STRAYS = "sleep 300 & (setsid sleep 300 &); (trap '' TERM; echo up; exec sleep 300) &"


class Scene:
    """A keeper's folder, and scripts that can be told from every other process."""

    def __init__(self, path, sandboxed):
        self.folder = path / ("longer-than-a-socket-address-" * 4)
        self.work = path / "work"
        self.work.mkdir()
        self.folder.mkdir()
        self.env = {"PATH": os.defpath, "SCENE": uuid.uuid4().hex}
        self.access = None
        if sandboxed:
            # Ubuntu 24.04's Landlock, which lets through the most.
            sandbox = Sandbox(self.folder, abi=4, mounts=False)
            self.access = sandbox.access(writable=[self.work], readable=[])

    async def attach(self):
        self.keeper = await Keeper.attach(self.folder)

    def launch(self, script, **changes):
        launch = Launch(
            argv=["sh", "-c", script],
            env=self.env,
            cwd=str(self.work),
            timeout_seconds=30,
            access=self.access,
        )
        return replace(launch, **{"grace_seconds": 0.2, **changes})

    def start(self, script="", name="run", **changes):
        process = self.keeper.stage(name, self.launch(script, **changes))
        process.release()
        return process

    def alive(self):
        return matching(lambda process: process.environ().get("SCENE") == self.env["SCENE"])

    def daemons(self):
        wanted = {"tickbook.executors.local.keeper.daemon", str(self.folder)}
        return matching(lambda process: wanted <= set(process.cmdline()))


def matching(condition):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if condition(process):
                found.append(process)
    return found


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.02)


async def log_of(process):
    log = bytearray()
    async for offset, chunk in process.output():
        assert offset == len(log)
        log += chunk
    return log.decode()


@pytest.fixture(params=["sandboxed", "bare"])
async def scene(request, tmp_path):
    scene = Scene(tmp_path, request.param == "sandboxed")
    await scene.attach()
    yield scene
    await scene.keeper.detach()
    end_keeper(scene.folder)
    assert (scene.folder / "keeper.log").read_text() == ""


async def test_a_command_waits_for_its_release_and_reports_its_log_and_exit_code(scene):
    process = scene.keeper.stage("run", scene.launch("echo out; echo err >/dev/stderr; exit 3"))
    await scene.start("true", name="later").ending()
    released_at = time.time()
    process.release()
    process.release()
    assert await log_of(process) == "out\nerr\n"
    ending = await process.ending()
    assert (ending.exit_code, ending.stopped_for) == (3, None)
    assert released_at <= ending.started_at <= ending.ended_at


async def test_a_command_gets_exactly_its_arguments_environment_and_folder(scene):
    arguments = ["$HOME", "a b", "", "*", "'; exit", "é\n"]
    env = {**scene.env, "ODD": "two\nlines $x", "line": "mine", "LC_ALL": "C.UTF-8"}
    code = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]))"
    process = scene.start(argv=[sys.executable, "-c", code, *arguments], env=env)
    work = str(scene.work)
    assert json.loads(await log_of(process)) == [arguments, {**env, "PWD": work}, work]


async def test_a_command_inherits_no_input_descriptor_signal_or_limit(scene):
    script = "readlink /proc/$$/fd/0; ls /proc/$$/fd; ulimit -n; exec grep ^Sig[IB] /proc/$$/status"
    open_files = str(resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    *seen, ignored = (await log_of(scene.start(script))).split()
    assert seen == ["/dev/null", "0", "1", "2", open_files, "SigBlk:", "0" * 16, "SigIgn:"]
    # The C library keeps two signals to itself, and make starts its commands with them ignored.
    assert not [number for number in signal.valid_signals() if int(ignored, 16) >> number - 1 & 1]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"argv": ["no-such-launcher"]}, "no-such-launcher: not found"),
        ({"argv": ["/etc/passwd"]}, "Permission denied"),
        ({"argv": ["echo", "nul\0"]}, "null byte"),
        ({"cwd": "/no/such/folder"}, "/no/such/folder"),
    ],
)
async def test_a_command_that_cannot_start_says_why(scene, changes, cause):
    ending = await scene.start(**changes).ending()
    assert (ending.stopped_for, ending.started_at) == ("launch_failed", None)
    assert cause in ending.detail


async def test_a_script_that_exits_127_or_signals_its_group_did_start(scene):
    ending = await scene.start("trap '' TERM; kill 0; exit 127").ending()
    assert (ending.exit_code, ending.stopped_for) == (127, None)


async def test_nothing_outlives_a_command_that_exits(scene):
    script = f"{STRAYS} until [ -e go ]; do sleep 0.02; done"
    process = scene.start(script, linger_seconds=0.2)
    await anext(process.output())
    (scene.work / "go").touch()
    ending = await process.ending()
    assert (ending.exit_code, ending.stopped_for) == (0, "left_running")
    assert "sleep" in ending.detail
    assert not scene.alive()


async def test_processes_that_hold_the_output_get_to_finish(scene):
    script = "seq 1 200000 | tee >(sleep 0.4; sort -T . -rn > sorted) >/dev/null"
    ending = await scene.start(argv=["bash", "-c", script]).ending()
    assert (ending.exit_code, ending.stopped_for) == (0, None)
    assert len((scene.work / "sorted").read_text().split()) == 200000


async def test_a_log_that_goes_through_tee_is_whole(scene):
    argv = ["bash", "-c", "exec > >(tee -a copy.log) 2>&1; echo reason; exit 3"]
    processes = [scene.start(argv=argv, name=str(n), grace_seconds=20) for n in range(20)]
    assert [await log_of(process) for process in processes] == ["reason\n"] * 20


async def test_a_process_that_let_go_of_the_output_is_ended_and_named_in_its_own_run(scene):
    daemon = "(setsid sh -c 'echo $$ > {0}; exec sleep 300' >/dev/null 2>&1 &); "
    started = daemon + 'until [ "$(cat /proc/$(cat {0})/comm)" = sleep ]; do :; done 2>/dev/null; '
    other = scene.start(started.format("other") + "echo up; sleep 300", name="other")
    await anext(other.output())
    process = scene.start(started.format("mine") + "printf done")
    assert await log_of(process) == "done\n[tickbook: ended what the script left running: sleep]\n"
    assert (await process.ending()).stopped_for is None
    pids = [int((scene.work / name).read_text()) for name in ("mine", "other")]
    assert [psutil.pid_exists(pid) for pid in pids] == [False, True]


async def test_a_signal_that_ends_a_script_is_named(scene):
    killed = await scene.start("kill -9 $$", name="killed").ending()
    exited = await scene.start("exit 137", name="exited").ending()
    assert (killed.exit_code, killed.detail) == (137, "killed by SIGKILL")
    assert (exited.exit_code, exited.detail) == (137, "")


async def test_nine_thousand_arguments_are_passed(scene):
    assert await log_of(scene.start(argv=["sh", "-c", "echo $#", "sh", *"x" * 9000])) == "9000\n"


async def test_a_script_cannot_give_its_keeper_orders(scene):
    code = """
import socket
keeper = socket.socket(socket.AF_UNIX)
keeper.connect("keeper-2.sock")
try:
    keeper.sendall(b'["attach",2]\\n')
    print(keeper.recv(100))
except ConnectionError:
    print(b"")
"""
    process = scene.start(argv=[sys.executable, "-c", code], cwd=str(scene.folder))
    assert await log_of(process) == "b''\n"


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(client, "LEASE_SECONDS", 0.5)
    monkeypatch.setattr(client, "_RENEW_SECONDS", 0.05)


@pytest.mark.parametrize("worker", ["gone", "frozen"])
async def test_scripts_end_when_their_worker_falls_silent(scene, worker, request):
    process = scene.start(f"{STRAYS} wait")
    await anext(process.output())
    request.getfixturevalue("short_lease")
    await scene.keeper.detach()
    await scene.attach()
    if worker == "gone":
        await scene.keeper.detach()
    wait_for(lambda: not scene.alive())  # This blocks the event loop, as a freeze does.
    if worker == "gone":
        await scene.attach()
    assert (await scene.keeper.processes["run"].ending()).stopped_for.startswith("worker_lost")


@pytest.mark.slow
async def test_scripts_outlive_the_lease_while_their_worker_renews_it(scene, monkeypatch):
    monkeypatch.setattr(client, "LEASE_SECONDS", 5)
    await scene.keeper.detach()
    await scene.attach()
    assert (await scene.start("sleep 7").ending()).stopped_for is None


def test_a_silent_workers_scripts_are_dead_before_they_can_be_written_off():
    dead_after = runners.HEARTBEAT_SECONDS + client.LEASE_SECONDS + Launch.grace_seconds
    assert dead_after < runners.LOST_AFTER.total_seconds()


async def test_a_stop_lets_every_descendant_tidy_up(scene):
    child = "trap 'sleep 0.1; echo tidied; exit' TERM; echo up; while :; do :; done"
    process = scene.start(f'setsid sh -c "{child}" & wait', grace_seconds=20)
    await anext(process.output())
    process.stop("cancelled")
    ending = await process.ending()
    assert (ending.exit_code, ending.stopped_for) == (128 + signal.SIGTERM, "cancelled")
    assert await log_of(process) == "up\ntidied\n"


async def test_a_stopped_command_that_was_not_released_never_runs(scene):
    process = scene.keeper.stage("run", scene.launch("touch ran"))
    process.stop("withdrawn")
    process.release()
    ending = await process.ending()
    assert (ending.stopped_for, ending.started_at) == ("withdrawn", None)
    assert not (scene.work / "ran").exists()


async def test_a_timeout_holds_with_no_worker_and_against_a_script_that_ignores_it(scene):
    process = scene.start(f"trap '' TERM; {STRAYS} wait", timeout_seconds=0.5)
    await anext(process.output())
    await scene.keeper.detach()
    await until(lambda: not scene.alive())
    await scene.attach()
    ending = await scene.keeper.processes["run"].ending()
    assert (ending.exit_code, ending.stopped_for) == (128 + signal.SIGKILL, "timeout")


async def test_the_memory_limit_counts_the_whole_tree(scene):
    hog = f"{sys.executable} -S -c 'import time; x = b\"x\" * 40_000_000; time.sleep(300)'"
    ending = await scene.start(f"{hog} & {hog} & wait", memory_bytes=64 * limits.MIB).ending()
    assert (ending.stopped_for, ending.detail) == ("memory", "it used more than 64 MiB")


async def test_a_secret_split_across_writes_is_masked(scene):
    script = "printf 'a hun'; until [ -e go ]; do sleep 0.02; done; printf 'ter2 hun'"
    process = scene.start(script, secrets=["hunter2"])
    assert await anext(process.output()) == (0, b"a ")
    (scene.work / "go").touch()
    assert await log_of(process) == "a *** hun"


async def test_a_long_log_keeps_both_ends_and_says_what_is_left_out(scene):
    end = limits.LOG_END_BYTES
    log = await log_of(scene.start(f"printf A; head -c {2 * end + 4998} /dev/zero; printf Z"))
    head, mark, tail = log.split("\n")
    assert mark == "[tickbook: 5,000 bytes left out]"
    assert (head[0], len(head), len(tail), tail[-1]) == ("A", end, end, "Z")


async def test_floods_and_busy_scripts_hold_up_no_other(scene):
    floods = [scene.start("yes", name=f"flood {n}") for n in range(6)]
    assert await log_of(scene.start("echo through")) == "through\n"
    for flood in floods:
        flood.stop("cancelled")
    assert {(await flood.ending()).stopped_for for flood in floods} == {"cancelled"}


async def test_a_burst_runs_every_command_once(scene):
    processes = [scene.start(f"echo {n}; echo {n} >> ran", name=str(n)) for n in range(60)]
    assert [await log_of(process) for process in processes] == [f"{n}\n" for n in range(60)]
    assert sorted(map(int, (scene.work / "ran").read_text().split())) == list(range(60))


async def test_the_next_worker_gets_the_log_from_the_unconfirmed_chunk_on(scene):
    wait = "until [ -e {} ]; do sleep 0.02; done".format
    output = scene.start(f"echo one; {wait('a')}; echo two; {wait('b')}; echo three").output()
    assert await anext(output) == (0, b"one\n")
    (scene.work / "a").touch()
    assert await anext(output) == (4, b"two\n")
    await scene.keeper.detach()
    (scene.work / "b").touch()
    await until(lambda: not scene.alive())
    await scene.attach()
    assert [chunk async for chunk in scene.keeper.processes["run"].output()] == [
        (4, b"two\nthree\n")
    ]
    await scene.keeper.detach()
    await scene.attach()
    assert await log_of(scene.keeper.processes["run"]) == ""


async def test_a_killed_worker_leaves_released_scripts_running_and_drops_the_rest(scene):
    await scene.keeper.detach()
    released = scene.launch("echo up; until [ -e go ]; do sleep 0.02; done; echo done")
    worker = f"""
import asyncio, os, pathlib, signal
from tickbook.executors.local.keeper import Keeper, Launch
async def main():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    keeper = await Keeper.attach(pathlib.Path({str(scene.folder)!r}))
    keeper.stage("staged", Launch.decode({asdict(scene.launch("touch ran"))}))
    process = keeper.stage("released", Launch.decode({asdict(released)}))
    process.release()
    await anext(process.output())
    os.kill(os.getpid(), signal.SIGKILL)
asyncio.run(main())
"""
    await until(lambda: not scene.daemons())
    child = await asyncio.create_subprocess_exec(sys.executable, "-c", worker)
    assert await child.wait() == -signal.SIGKILL
    await scene.attach()
    assert list(scene.keeper.processes) == ["released"]
    (scene.work / "go").touch()
    assert await log_of(scene.keeper.processes["released"]) == "up\ndone\n"
    await until(lambda: not scene.alive())
    assert not (scene.work / "ran").exists()
    assert (await scene.start("kill -HUP $$").ending()).exit_code == 128 + signal.SIGHUP


async def test_scripts_die_with_a_killed_keeper_and_later_ones_get_a_new_one(scene):
    staged = scene.keeper.stage("staged", scene.launch("touch ran"))
    running = scene.start(f"{STRAYS} wait", name="running")
    await anext(running.output())
    [daemon] = scene.daemons()
    daemon.kill()
    endings = [await staged.ending(), await running.ending()]
    assert [(ending.stopped_for, bool(ending.started_at)) for ending in endings] == [
        ("keeper_lost", False),
        ("keeper_lost", True),
    ]
    await until(lambda: not scene.alive())
    assert not (scene.work / "ran").exists()
    assert await log_of(scene.start("echo again")) == "again\n"


async def test_forgetting_kills_a_script_and_frees_its_name(scene):
    first = scene.start(f"{STRAYS} wait", grace_seconds=300)
    await anext(first.output())
    first.forget()
    assert await log_of(scene.start("echo second")) == "second\n"
    await until(lambda: not scene.alive())


async def test_ending_the_keeper_ends_its_scripts(scene):
    await anext(scene.start(f"{STRAYS} wait").output())
    await scene.keeper.detach()
    end_keeper(scene.folder)
    await until(lambda: not scene.alive() and not scene.daemons())


async def test_a_second_worker_is_refused(scene):
    with pytest.raises(TickbookError, match="another worker"):
        await Keeper.attach(scene.folder)


def test_ending_a_keeper_that_never_was_leaves_no_trace(tmp_path):
    end_keeper(tmp_path / "absent")
    assert list(tmp_path.iterdir()) == []


async def test_orphans_are_found_by_session_where_the_system_lists_no_children():
    leader = await asyncio.create_subprocess_shell(
        "(sleep 300 >/dev/null & echo $!); read line", stdin=-1, stdout=-1, start_new_session=True
    )
    orphan = int(await leader.stdout.readline())
    try:
        await until(lambda: set(tree.search(leader.pid)) == {leader.pid, orphan})
    finally:
        os.killpg(leader.pid, signal.SIGKILL)
        await leader.wait()
