import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tickbook.executors.local.sandbox import Sandbox
from tickbook.stack.tools import bubblewrap


@pytest.fixture
def home(tmp_path):
    home = tmp_path / "code" / "data" / "home"
    for folder in ("runs/mine", "runs/other", "scripts"):
        (home / folder).mkdir(parents=True)
    for file in ("secret.key", "runs/other/input.json", "scripts/job.sh"):
        (home / file).write_text("contents")
    return home


@pytest.fixture
def run(home):
    def run(script, read_only=()):
        sandbox = Sandbox.probe(bubblewrap(), hidden=[home], read_only=read_only)
        prefix = sandbox.command(writable=[home / "runs/mine"], readable=[home / "scripts"])
        return subprocess.run([*prefix, "sh", "-c", script], capture_output=True, text=True)

    return run


def test_a_script_sees_only_its_own_part_of_the_home(run, home):
    listed = run(f"cd {home}; echo made > runs/mine/output; find . -type f | sort")
    assert listed.stdout.split() == ["./runs/mine/output", "./scripts/job.sh"]
    assert (home / "runs/mine/output").read_text() == "made\n"


@pytest.mark.parametrize("file", ["scripts/job.sh", "new"])
def test_the_rest_of_the_home_cannot_be_written(run, home, file):
    assert "Read-only" in run(f"echo changed > {home / file}").stderr


def test_a_home_inside_a_read_only_folder_stays_hidden(run, home, tmp_path):
    script = f"touch {tmp_path}/code/new; touch {home}/runs/mine/new; cat {home}/secret.key"
    assert run(script, read_only=[tmp_path / "code", tmp_path / "absent"]).stdout == ""
    assert not (tmp_path / "code/new").exists()
    assert (home / "runs/mine/new").exists()


def test_the_home_cannot_be_uncovered_by_unmounting(run, home):
    attempt = f"umount -l {home}; cat {home}/secret.key"
    assert run(f"{attempt}; unshare -Urm sh -c '{attempt}'; echo tried").stdout == "tried\n"


@pytest.mark.parametrize("folder", ["code", "code/data", "code/data/home"])
def test_neither_the_home_nor_a_folder_above_it_can_be_renamed(run, home, tmp_path, folder):
    assert "busy" in run(f"mv {tmp_path / folder} {tmp_path / folder}.moved").stderr
    assert (home / "secret.key").exists()


def test_other_files_can_be_written_and_linked_across_the_folders_above_the_home(run, tmp_path):
    run(f"cd {tmp_path}; echo mine > first; ln first code/data/second")
    assert (tmp_path / "code/data/second").read_text() == "mine\n"


def test_a_script_has_no_capabilities_and_sees_no_other_process(run):
    assert run("grep CapEff /proc/self/status").stdout.split() == ["CapEff:", "0" * 16]
    assert run("echo /proc/[0-9]*").stdout == "/proc/1\n"


def test_root_gets_no_block_devices(run, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert run("find /dev -type b; echo looked").stdout == "looked\n"


def test_the_network_is_left_as_it_is(run):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()})"
        assert run(f'{sys.executable} -c "{code}"').returncode == 0


@pytest.mark.parametrize("program", [None, Path("/absent/bwrap"), Path("/bin/false")])
def test_there_is_no_sandbox_where_bubblewrap_cannot_work(program, home):
    assert Sandbox.probe(program, hidden=[home], read_only=[]) is None
