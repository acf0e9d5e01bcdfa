import os
import shutil
from io import BytesIO
from pathlib import Path
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZipFile

import pytest

import tickbook.demo
from tickbook.core.errors import Invalid, TooLarge
from tickbook.sources import modules

EXAMPLE = Path(tickbook.demo.__file__).parent / "helpdesk"


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(EXAMPLE, tmp_path / "helpdesk"))


def example_with(files, method=ZIP_DEFLATED):
    packed = BytesIO(modules.pack(EXAMPLE))
    with ZipFile(packed, "a", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def test_dates_secrets_caches_and_environments_do_not_change_the_archive(folder):
    os.utime(folder / "module.json", (0, 0))
    for name in (".env", ".git/HEAD", "handlers/__pycache__/a.pyc", "env/pyvenv.cfg"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("x")
    assert modules.pack(folder) == modules.pack(EXAMPLE)


def test_unpacking_restores_files_and_their_right_to_run(folder, tmp_path):
    (folder / "tool").write_text("#!/bin/sh\n")
    (folder / "tool").chmod(0o700)
    (tmp_path / "module.zip").write_bytes(modules.pack(folder))
    modules.unpack(tmp_path / "module.zip", tmp_path / "out")
    assert modules.pack(tmp_path / "out") == modules.pack(folder)
    assert os.access(tmp_path / "out/tool", os.X_OK)


def test_a_zip_of_the_folder_itself_is_a_module(folder, tmp_path):
    archive = shutil.make_archive(tmp_path / "module", "zip", tmp_path, folder.name)
    assert modules.inspect(Path(archive).read_bytes()).id == "demo/helpdesk"


def test_a_folder_that_cannot_be_packed_whole_is_refused(folder):
    with pytest.raises(Invalid, match=r"no module\.json"):
        modules.pack(folder / "handlers")
    (folder / "loop").symlink_to(folder)
    with pytest.raises(Invalid, match="loop is not a plain file"):
        modules.pack(folder)


@pytest.mark.parametrize(
    "name", ["../a", "/a", "a/../../b", "a\\b", "a\nb", "x" * 300, "handlers", "./module.json"]
)
def test_a_path_that_would_escape_or_collide_is_refused(name):
    with pytest.raises(Invalid, match=r"plain path|longer|both a file|twice"):
        modules.inspect(example_with({name: "x"}))


def test_an_archive_past_a_limit_is_refused():
    with pytest.raises(TooLarge, match="64 MiB"):
        modules.inspect(example_with({"zeros": bytes(modules.MODULE_BYTES)}))
    with pytest.raises(TooLarge, match="5000 files"):
        modules.inspect(example_with({str(n): "" for n in range(modules.MODULE_FILES)}))
    with pytest.raises(Invalid, match="stored or deflated"):
        modules.inspect(example_with({"a": "x"}, ZIP_BZIP2))


def test_damage_at_any_byte_is_a_refusal_or_harmless():
    archive = modules.pack(EXAMPLE)
    refused = 0
    for index in range(len(archive)):
        damaged = bytearray(archive)
        damaged[index] ^= 0xFF
        try:
            assert modules.inspect(bytes(damaged)).id == "demo/helpdesk"
        except (Invalid, TooLarge):
            refused += 1
    assert refused > len(archive) / 2
