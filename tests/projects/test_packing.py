"""What goes into a bundle, and which bundles are refused."""

import io
import os
import tarfile

import pytest

from tests.support.projects import git, write_files
from tickbook.core.errors import Invalid, TooLarge
from tickbook.core.recipe import CommandLine
from tickbook.core.values import Window
from tickbook.sources import bundle
from tickbook.sources.packing import clean_commit, pack


def test_it_packs_what_git_would_track_less_secrets_and_environments(tmp_path):
    ignored = ["a.log", "build/x", "sub/b.log", "sub/c.tmp", "data/deep/x", "top"]
    kept = ["keep.log", "sub/build", "sub/ours.log", "sub/top", "c.tmp", ".dbt/p.yml", "é ü/x"]
    never = [".env", "sub/.env.local", "prod.env", "env/pyvenv.cfg", "env/x", "__pycache__/x.pyc"]
    rules = {
        ".gitignore": "*.log\n!keep.log\n",
        "app/.gitignore": "\ufeffbuild/\r\n\r\n/top\r\ndata/\r\n!data/deep/x\r\n",
        "app/sub/.gitignore": "!ours.log\n*.tmp\n",
    }
    files = [*ignored, *kept, *never, ".env.example"]
    write_files(tmp_path, rules | {f"app/{name}": "x" for name in files})
    git(tmp_path, "init", "-q")
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-qm", "First")
    root = tmp_path / "app"

    packed = set(pack(root).members)

    assert packed == set(git(root, "ls-files", "-z").split("\0")) - {"", *never}
    assert packed == {*kept, ".env.example", ".gitignore", "sub/.gitignore"}
    assert clean_commit(root, packed) == git(root, "rev-parse", "HEAD")
    assert clean_commit(root, pack(write_files(root, {"new": ""})).members) is None


def test_the_digest_follows_content_and_the_executable_bit_alone(tmp_path):
    files = {"a/b.py": "1", "run.sh": "2", "long/" * 40 + "name": "3"}
    one, two = write_files(tmp_path / "one", files), write_files(tmp_path / "two", files)
    (one / "link").symlink_to("a/b.py")
    (two / "link").symlink_to(two / "a/b.py")
    (two / "a/b.py").chmod(0o664)
    (two / "empty").mkdir()
    os.utime(two / "run.sh", (1, 1))
    assert pack(one).sha256 == pack(two).sha256

    (two / "run.sh").chmod(0o700)
    packed = pack(two)
    assert packed.sha256 != pack(one).sha256
    read = bundle.read_members(io.BytesIO(b"".join(packed.parts)))
    assert (read["run.sh"].mode, read["link"].link) == (0o755, "a/b.py")
    assert {p: m.version for p, m in read.items()} == {
        p: m.version for p, m in packed.members.items()
    }


def test_a_changed_file_changes_one_part(tmp_path):
    before = pack(write_files(tmp_path, {f"{n}.py": "x" for n in range(500)})).parts
    after = pack(write_files(tmp_path, {"250.py": "longer" * 1000})).parts

    assert len(before) > 4 and len(set(after) - set(before)) == 1


@pytest.mark.parametrize("target", ["../secret", "/etc/passwd", "up/../secret"])
def test_a_link_that_leaves_the_folder_is_named(tmp_path, target):
    root = write_files(tmp_path / "app", {"a": ""})
    (root / "up").symlink_to(".")
    (root / "stray").symlink_to(target)

    with pytest.raises(Invalid, match="the link stray leads out"):
        pack(root)


def test_a_project_past_a_limit_is_refused_before_it_is_read(tmp_path, monkeypatch):
    with (tmp_path / "dump.db").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(TooLarge, match=r"256 MiB.*dump\.db"):
        pack(tmp_path)

    monkeypatch.setattr(bundle, "PROJECT_FILES", 2)
    with pytest.raises(TooLarge, match="limit of 2 files"):
        pack(write_files(tmp_path / "many", dict.fromkeys("abc", "")))


@pytest.mark.parametrize(
    "entries",
    [
        [("../a", tarfile.REGTYPE, "")],
        [("/a", tarfile.REGTYPE, "")],
        [("a", tarfile.REGTYPE, "")] * 2,
        [("a", tarfile.LNKTYPE, "b")],
        [("a", tarfile.FIFOTYPE, "")],
        [("a", tarfile.SYMTYPE, "")],
        [("a", tarfile.SYMTYPE, "."), ("b", tarfile.SYMTYPE, "a/..")],
        [("a", tarfile.SYMTYPE, "."), ("a/b", tarfile.SYMTYPE, "..")],
    ],
)
def test_an_archive_that_could_write_outside_its_folder_is_refused(entries):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as opened:
        for name, kind, target in entries:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, target
            opened.addfile(entry)

    with pytest.raises(Invalid):
        bundle.read_members(archive)


def test_only_the_bounds_are_replaced_in_a_command_line():
    window = Window(start="2026-03-08T05:00:00Z", end="2026-03-09T04:00:00Z")
    others = ["$HOME", "${HOME}", "$window_end", "${window_end:-x}", "{{ var('a') }}", "%Y"]
    words = ["${window_start}..${window_end:%F %H:%M%z}", "${window_start:%s %%s}", *others]

    assert CommandLine.of(words, ["${window_end}"], None, "America/New_York").argv(window) == [
        "2026-03-08T05:00:00Z..2026-03-09 00:00-0400",
        f"{int(window.start.timestamp())} %s",
        *others,
        "${window_end}",
    ]
