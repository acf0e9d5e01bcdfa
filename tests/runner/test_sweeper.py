"""Ended runs' folders are all removed, whatever their scripts left in them."""

import os
import subprocess
import sys

import pytest

from tickbook.executors.local.sweeper import Sweeper
from tickbook.files import remove_tree, space_used


def left(parent):
    return len(list(parent.iterdir()))


async def test_a_worker_that_stops_leaves_only_what_was_made_since(tmp_path):
    sweeper = Sweeper()
    for n in range(40):
        (tmp_path / f"run_{n}/main").mkdir(parents=True)
        sweeper.discard(tmp_path / f"run_{n}")
    (tmp_path / "run_0").mkdir()
    await sweeper.finish()
    assert list(tmp_path.iterdir()) == [tmp_path / "run_0"]


def test_a_tree_deeper_than_any_path_is_measured_and_removed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(1200):
        os.mkdir("nested")  # noqa: PTH102
        os.chdir("nested")
    os.chdir(tmp_path)
    assert space_used(tmp_path / "nested").files == 1200
    remove_tree(tmp_path / "nested")
    assert not left(tmp_path)


def test_locked_folders_pipes_and_links_go_and_what_the_links_name_stays(tmp_path):
    kept, run = tmp_path / "kept", tmp_path / "run"
    (run / "shut/read-only").mkdir(parents=True)
    kept.mkdir(mode=0o750)
    (kept / "data").touch(mode=0o400)
    inner = run / "shut/read-only"
    (inner / "link").symlink_to(kept)
    (inner / "loop").symlink_to("loop")
    (inner / "hard").hardlink_to(kept / "data")
    os.mkfifo(inner / "pipe")
    for folder, mode in ((inner, 0o500), (inner.parent, 0), (run, 0)):
        folder.chmod(mode)
    # Root ignores modes unless it gives up its capabilities.
    powerless = [] if os.geteuid() else ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    code = f"from {remove_tree.__module__} import *; remove_tree(Path({str(run)!r}))"
    subprocess.check_call([*powerless, sys.executable, "-c", code])
    assert list(tmp_path.iterdir()) == [kept]
    assert [path.stat().st_mode & 0o777 for path in (kept, kept / "data")] == [0o750, 0o400]


@pytest.mark.slow
def test_a_million_files_are_removed(tmp_path):
    (tmp_path / "run").mkdir()
    for n in range(10**6):
        os.mknod(f"{tmp_path}/run/{n}")
    remove_tree(tmp_path / "run")
    assert not left(tmp_path)
