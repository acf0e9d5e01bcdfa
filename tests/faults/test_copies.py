"""Homes that are copied, moved, or left behind by a crash."""

import shutil
from contextlib import ExitStack, suppress

import pytest

from tests.operations.operating import doctor
from tests.support import wait_for
from tests.support.client import Api
from tests.support.servers import frozen
from tickbook.runner.identity import runner_id_of
from tickbook.stack import copies


def copy(folder):
    return shutil.copytree(folder, folder.with_name("copy"))


def move(folder):
    return folder.rename(folder.with_name("moved"))


def carry_to_another_machine(folder):
    carried = copy(folder)
    shutil.rmtree(folder)
    return carried


@pytest.mark.parametrize(
    ("running", "change", "held"),
    [
        (True, copy, True),
        (True, carry_to_another_machine, True),
        (True, move, False),
        (True, lambda folder: folder, False),  # A crash and a reboot.
        (False, copy, True),
        (False, carry_to_another_machine, False),
        (False, move, False),
    ],
)
def test_a_home_is_held_only_if_its_original_may_run(tmp_path, running, change, held):
    folder = tmp_path / "postgres"
    (folder / "data").mkdir(parents=True)
    copies.note_start(folder)
    if running:
        (folder / "data/postmaster.pid").touch()
    folder = change(folder)
    for _ in range(2):  # `doctor` or `backup` may start the database before a worker does.
        copies.note_start(folder)
        assert bool(copies.copy_found_at(folder)) == held
    copies.note_held(folder)
    copies.note_start(folder)
    assert not copies.copy_found_at(folder)


def test_a_copy_of_a_workers_folder_is_another_worker(tmp_path):
    folder = tmp_path / "runner"
    folder.mkdir()
    (folder / "id").write_text("runner_of_an_earlier_release")
    assert runner_id_of(folder) == "runner_of_an_earlier_release"
    assert runner_id_of(copy(folder)) != runner_id_of(move(folder))


@pytest.mark.slow
def test_a_copy_of_a_live_home_starts_held_and_a_moved_one_goes_on(new_stack, tmp_path):
    api, ran = Api(new_stack()), tmp_path / "ran"
    schedule = api.create(f'echo "$WBC_WINDOW_END" >> {ran}')
    api.entries(schedule, state="SUCCEEDED", timeout=90)
    with ExitStack() as snapshot:
        for process in api.stack.processes():
            with suppress(ProcessLookupError):
                snapshot.enter_context(frozen(process.pid))
        sockets = shutil.ignore_patterns(".s.PGSQL.????", "*.sock")
        shutil.copytree(api.stack.home.path, tmp_path / "copy/home", symlinks=True, ignore=sockets)

    twin = Api(new_stack(folder=tmp_path / "copy"))
    wait_for(lambda: twin.schedule(schedule)["state"] == "PAUSED", 90)
    (restored,) = [event for event in twin.events(schedule) if event["type"] == "restored"]
    assert restored["cause"] == "copied_home"
    assert "this home is a copy" in twin.stack.output()
    assert "stop the original" in doctor(twin.stack.env, expect=1)["held"]["remedy"]
    twin.stack.stop()

    count = len(api.runs(schedule, state="SUCCEEDED"))
    api.stack.stop()
    (tmp_path / "moved").mkdir()
    shutil.copytree(api.stack.home.path, tmp_path / "moved/home", symlinks=True, ignore=sockets)
    shutil.rmtree(api.stack.home.path)
    moved = Api(new_stack(folder=tmp_path / "moved"))
    moved.entries(schedule, count + 3, 90, state="SUCCEEDED")
    moved.settle(schedule)
    windows = ran.read_text().split()
    assert len(windows) == len(set(windows))
    assert "waiting for the database" not in api.stack.output() + moved.stack.output()
