"""Ended runs' folders are all removed, though in a burst sealing comes first."""

import asyncio

import pytest

from tickbook.executors.local import sweeper as sweeping
from tickbook.executors.local.sweeper import Sweeper


@pytest.fixture
def folders(tmp_path):
    made = [tmp_path / f"run_{n}" for n in range(40)]
    for folder in made:
        (folder / "main").mkdir(parents=True)
        (folder / "main/connections.json").write_text("{}")
    return made


async def put_off(folders):
    burst = asyncio.Event()
    burst.set()
    sweeper = Sweeper(burst.is_set)
    for folder in folders:
        await sweeper.remove(folder)
    return sweeper, burst


def left(folders):
    return [folder for folder in folders if folder.exists()]


async def test_outside_a_burst_a_folder_goes_at_once(folders):
    await Sweeper(lambda: False).remove(folders[0])
    assert left(folders) == folders[1:]


async def test_in_a_burst_folders_stay_until_it_is_over(folders):
    sweeper, burst = await put_off(folders)
    await sweeper.catch_up()
    assert left(folders) == folders
    burst.clear()
    await sweeper.catch_up()
    assert left(folders) == []


async def test_a_burst_that_never_ends_cannot_fill_the_disk(folders, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(sweeping, "_LONGEST_WAIT_SECONDS", 0)
        sweeper, _ = await put_off(folders[:-1])
    await sweeper.remove(folders[-1])
    await sweeper.catch_up()
    assert left(folders) == folders[-1:]


async def test_a_worker_that_stops_in_a_burst_leaves_no_folder(folders):
    sweeper, _ = await put_off(folders)
    await sweeper.finish()
    assert left(folders) == []


async def test_nor_does_one_that_stops_while_it_removes_them(folders):
    sweeper = Sweeper(lambda: False)
    removals = [asyncio.create_task(sweeper.remove(folder)) for folder in folders]
    await asyncio.sleep(0)
    for removal in removals:
        removal.cancel()
    await sweeper.finish()
    assert left(folders) == []
