import errno
import os
import pwd
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.support import wait_for
from tickbook.core.errors import Invalid
from tickbook.executors.local.inherited import inherited_environment
from tickbook.executors.local.sandbox import kernel
from tickbook.executors.local.sandbox.access import HIDDEN, READ
from tickbook.executors.local.sandbox.allow_list import AllowList
from tickbook.executors.local.sandbox.enforce import confined
from tickbook.executors.local.sandbox.policy import Sandbox
from tickbook.home import Home
from tickbook.settings import Runtime, Settings

UBUNTU_24_04 = 4
MACHINES = {
    "ubuntu": {"abi": UBUNTU_24_04, "mounts": False},
    "container": {"mounts": False},
    "this": {},
}
FILES = [
    "data/tickbook/secret.key",
    "data/tickbook/runs/other/input.json",
    "data/tickbook/runs/mine/input",
    "data/tickbook/environment/module.py",
    "data/sales/old.csv",
    "cache/tickbook/tools/postgres",
    "python/site.py",
    "dotfiles/zshrc",
    "me/.bashrc",
    "me/.aws/credentials",
    "me/.cargo/credentials.toml",
    "me/.cargo/bin/tool",
    "me/.local/share/pipx/dbt/bin/dbt",
    "me/.local/share/pipx/dbt/lib/dbt.py",
    "me/bin/backup",
    "me/notes.txt",
    "me/reports/old.csv",
]


class Machine:
    """A user's files, with Tickbook's home in a data folder."""

    def __init__(self, root, options):
        self.root = root
        self.home = root / "data/tickbook"
        self.sandbox = Sandbox(self.home, **options)

    def access(self, **runtime):
        shared = self.sandbox.shared_access(Runtime(**runtime), [self.home / "environment"])
        return shared.with_folder(str(self.home / "runs/mine"))

    def run(self, script, **runtime):
        start = partial(
            subprocess.run, ["sh", "-c", script], capture_output=True, text=True, cwd=self.root
        )
        return confined(self.access(**runtime), start)

    def files_where(self, command, **runtime):
        script = f"for f in {' '.join(FILES)}; do ({command}) >/dev/null && echo $f; done"
        return set(self.run(script, **runtime).stdout.split())

    def can_connect(self, address):
        code = f"import socket; socket.socket(socket.AF_UNIX).connect({address!r})"
        return self.run(f'{sys.executable} -S -c "{code}"').returncode == 0


@pytest.fixture
def root(tmp_path, monkeypatch):
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("contents")
    (tmp_path / "me/.zshrc").symlink_to(tmp_path / "dotfiles/zshrc")
    (tmp_path / "me/.history").symlink_to(os.devnull)
    (tmp_path / "me/bin/dbt").symlink_to(tmp_path / "me/.local/share/pipx/dbt/bin/dbt")
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", f"{tmp_path}/me/bin:{tmp_path}/me/.cargo/bin:{os.defpath}")
    monkeypatch.syspath_prepend(tmp_path / "python")
    return tmp_path


@pytest.fixture(params=MACHINES)
def machine(request, root):
    return Machine(root, MACHINES[request.param])


def test_a_script_changes_only_its_own_folder_and_data(machine):
    data = {"data/tickbook/runs/mine/input", "data/sales/old.csv", "me/reports/old.csv"}
    assert machine.files_where("echo more >> $f") == data | {"me/notes.txt"}
    truncate = "import os, sys; os.truncate(sys.argv[1], 0)"
    assert "Error" in machine.run(f"{sys.executable} -S -c '{truncate}' me/bin/backup").stderr
    machine.run(f"rm -f {' '.join(FILES)}")
    assert {name for name in FILES if not (machine.root / name).exists()} == data


def test_a_script_reads_neither_the_home_nor_hidden_files_other_than_programs(machine):
    assert set(FILES) - machine.files_where("cat $f") == {
        "data/tickbook/secret.key",
        "data/tickbook/runs/other/input.json",
        "dotfiles/zshrc",
        "me/.bashrc",
        "me/.aws/credentials",
        "me/.cargo/credentials.toml",
    }


@pytest.mark.parametrize("file", ["/etc/passwd", "/var/spool/cron", os.__file__, kernel.__file__])
def test_system_folders_and_the_services_own_code_are_read_only(root, file):
    rules, path = Machine(root, {"mounts": False}).access().rules, Path(file).resolve()
    assert next(rules[str(each)] for each in path.parents if str(each) in rules) == READ


def test_a_script_adds_no_dotfile_and_nothing_to_the_home(machine):
    made = ["me/.profile", "me/.aws/config", "me/bin/ls", "data/tickbook/tickbook.toml"]
    machine.run(f"touch {' '.join(made)}")
    assert [name for name in made if (machine.root / name).exists()] == []


def test_a_runtime_opens_more(machine):
    opened = {"readable": ["~/.aws", "~/reports", "~/.absent"], "writable": ["~/.bashrc"]}
    more = machine.files_where("cat $f", **opened) - machine.files_where("cat $f")
    assert more == {"me/.aws/credentials", "me/.bashrc"}
    more = machine.files_where(": >> $f", **opened) ^ machine.files_where(": >> $f")
    assert more == {"me/.bashrc"}


def test_a_runtimes_launcher_is_read_only_and_its_neighbours_are_not(machine):
    launcher = {"launcher": [str(machine.root / "data/sales/old.csv")]}
    lost = machine.files_where(": >> $f") ^ machine.files_where(": >> $f", **launcher)
    assert lost == {"data/sales/old.csv"}
    assert machine.run("mv -T data/sales data/moved", **launcher).returncode != 0
    made = machine.run("touch data/sales/new.csv", **launcher).returncode == 0
    assert made == bool(machine.access().mounts)


def test_a_runtimes_paths_must_be_absolute():
    with pytest.raises(ValueError, match="must begin with"):
        Runtime(writable=["data"])


def test_data_folders_work_as_usual_even_if_they_are_newer_than_the_worker(machine):
    (machine.root / "data/new").mkdir()
    script = """set -e; echo mine > data/new/a; mkdir data/new/b; ln data/new/a data/sales/c
        mv data/new/a data/new/b/a; cat data/sales/c; echo me/*.txt"""
    assert machine.run(script).stdout == "mine\nme/notes.txt\n"


def test_rules_that_were_prepared_ahead_are_shared_until_a_listed_folder_changes(machine):
    access = machine.access()
    kept = wait_for(lambda: (first := AllowList.of(access)) is AllowList.of(access) and first)
    (machine.root / "me/new.txt").write_text("new")
    (machine.root / "me/.new").write_text("hidden")
    assert machine.run("cat me/new.txt me/.new").stdout == "new"
    assert AllowList.of(access) is not kept


def test_the_folder_around_the_home_takes_new_files_where_mounts_can_be_made(machine):
    can_mount = bool(machine.access().mounts)
    assert (machine.run("echo made > data/new.csv").returncode == 0) == can_mount
    assert machine.sandbox.allows_new_files_in(str(machine.root / "data")) == can_mount


@pytest.mark.parametrize("folder", ["data", "data/tickbook", "me/.aws", "python"])
def test_what_is_restricted_cannot_be_moved_into_the_open(machine, folder):
    rename = f"import os; os.rename('{folder}', 'me/reports/moved')"
    assert "Error" in machine.run(f'{sys.executable} -S -c "{rename}"').stderr
    assert machine.run(f"mv -T {folder} {folder}.moved").returncode != 0
    assert machine.run("ln data/tickbook/secret.key data/sales/key").returncode != 0
    assert (machine.root / folder).exists()


def test_a_script_has_no_capabilities_and_cannot_read_the_services_process(machine):
    assert machine.run("grep CapEff /proc/self/status").stdout.split() == ["CapEff:", "0" * 16]
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as service:
        for name in ("environ", "mem", f"root{machine.home}/secret.key"):
            assert "denied" in machine.run(f"true < /proc/{service.pid}/{name}").stderr
        signalled = machine.run(f"kill -0 {service.pid}").returncode == 0
    assert signalled == (machine.sandbox.abi < 6)


def test_only_harmless_devices_are_open(machine):
    rules = machine.access().rules
    assert rules["/dev"] == HIDDEN
    assert not [path for path, level in rules.items() if level and Path(path).is_block_device()]
    code = "import multiprocessing, os; multiprocessing.Lock(); os.openpty()"
    script = f"head -c1 /dev/urandom >/dev/null && {sys.executable} -c '{code}' >/dev/stderr"
    assert machine.run(script).returncode == 0


def test_sockets_in_restricted_folders_are_closed_where_the_kernel_can(machine, monkeypatch):
    monkeypatch.chdir(machine.root)
    reached = []
    for address in ("data/sales/socket", "me/.aws/socket"):
        with socket.create_server(address, family=socket.AF_UNIX):
            reached.append(machine.can_connect(address))
    assert reached == [True, machine.sandbox.abi < 9]


def test_the_network_is_left_as_it_is(machine):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()})"
        assert machine.run(f'{sys.executable} -c "{code}"').returncode == 0


def test_roots_files_keep_their_owner_which_ssh_checks(machine):
    assert machine.run("stat -c %u /").stdout == "0\n"


def test_a_command_that_the_keeper_does_not_start_is_confined_alike(machine):
    prefix = machine.sandbox.command(writable=[machine.home / "runs/mine"], readable=[])
    script = "echo made > runs/mine/output; cat secret.key runs/mine/output"
    ran = subprocess.run([*prefix, "sh", "-c", script], cwd=machine.home, capture_output=True)
    assert ran.stdout == b"made\n"


@pytest.mark.parametrize(("abi", "cause"), [(None, "switched off"), (2, "ABI 2")])
def test_a_worker_refuses_to_start_where_there_is_no_sandbox(tmp_path, monkeypatch, abi, cause):
    def landlock_abi():
        if abi is None:
            raise OSError(errno.EOPNOTSUPP, "")
        return abi

    monkeypatch.setattr(kernel, "landlock_abi", landlock_abi)
    with pytest.raises(Invalid, match=cause):
        Sandbox.for_worker(Home(tmp_path), Settings())
    for choice in ("off", "optional"):
        assert Sandbox.for_worker(Home(tmp_path), Settings(sandbox=choice)) is None


def test_a_script_is_told_its_users_name():
    variables, name = inherited_environment(), pwd.getpwuid(os.geteuid()).pw_name
    assert (variables["LOGNAME"], variables["USER"]) == (name, name)


def test_a_run_is_confined_and_fails_if_it_leaves_a_process_on_its_output(api):
    key = api.stack.home.secret_key_file
    run = api.start(f'cat {key} 2>/dev/null; echo "$USER"; sleep 300 &', timeout_seconds=3)
    ended = api.ended(run)
    assert ended["state"] == "FAILED"
    assert ended["reason"].startswith("left_running: sleep ")
    assert api.logs(run) == f"{pwd.getpwuid(os.geteuid()).pw_name}\n"
