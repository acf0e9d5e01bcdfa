"""Whatever a run does to its view, the next run gets the project as it was deployed."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.projects import project_in, write_files
from tickbook.executors.local.sweeper import Sweeper
from tickbook.executors.local.views import Views

FILES = {"a/__init__.py": "a", "b/__init__.py": "b", "same": "same", "top": "top"}
PYTHON = f"{sys.executable} -Sc"
DAMAGE = [
    "cp -p top ../old; printf bad > top; touch -r ../old top",
    "chmod 0 top a; chmod 777 b .",
    "mv a c; mv b a; mv c b",
    "ln top ../linked",
    "mkdir -p a/__pycache__/deep; echo secret > a/__pycache__/deep/x; chmod 0 a/__pycache__",
    "rm -r a top link; ln -s ../outside a; mkdir top; ln -s same link",
    "cd ..; mv view moved; ln -s outside view",
    "cd ..; rm -r view",
    f"{PYTHON} \"import os; os.setxattr('a', 'user.note', b'x')\"",
    f"{PYTHON} \"import mmap; f = open('top', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0] = m[1]\"",
]


@pytest.fixture
async def views(tmp_path):
    sweeper = Sweeper()
    yield (made := Views(tmp_path / "views", sweeper))
    await made.close()
    await sweeper.finish()


@pytest.fixture
def source(tmp_path):
    root = write_files(tmp_path / "source", FILES)
    (root / "link").symlink_to("top")
    return root


def state(root):
    def describe(path):
        if path.is_symlink():
            return path.readlink()
        content = path.is_file() and (path.read_text(), path.stat().st_nlink)
        return content, path.stat().st_mode, os.listxattr(path)

    return {str(path.relative_to(root)): describe(path) for path in (root, *root.rglob("*"))}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_damage_never_reaches_the_next_run(views, source, tmp_path, damage):
    project, outside = project_in(source), write_files(tmp_path / "outside", {"ours": "ours"})
    view = await views.take(project, "etl", tmp_path / "view")
    pristine = state(view.path)
    subprocess.run(damage, shell=True, cwd=view.path, check=True)

    views.give_back(view)
    await views.take(project, "etl", tmp_path / "next")

    assert state(tmp_path / "next") == pristine
    assert os.listdir(outside) == ["ours"]  # noqa: PTH208


async def test_a_new_version_writes_only_what_differs_and_only_for_the_same_identity(
    views, source, tmp_path
):
    view = await views.take(project_in(source), "etl", tmp_path / "view")
    untouched = (view.path / "same").stat()
    views.give_back(view)
    shutil.rmtree(source / "a")
    (source / "top").unlink()
    newer = project_in(write_files(source, {"a": "a file", "top/x": "", "b/__init__.py": "new"}))

    fresh = await views.take(newer, "other", tmp_path / "fresh")
    reused = await views.take(newer, "etl", tmp_path / "reused")

    assert state(reused.path) == state(fresh.path)
    assert (reused.path / "same").stat().st_ctime_ns == untouched.st_ctime_ns
    assert not (fresh.path / "same").samefile(reused.path / "same")
