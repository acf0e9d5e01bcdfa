"""A script's header means what it means to uv. The tests serve a public index and a private one."""

import subprocess
import sys

import pytest
from packaging.specifiers import SpecifierSet

from tests.support.packages import publish
from tests.support.web import serving
from tickbook.executors.local import environments
from tickbook.executors.local.environments import Environments
from tickbook.executors.local.uv_tools import nearest_python
from tickbook.runner.failure import StartFailure
from tickbook.sources.header import Header

HEADER = '# /// script\n# dependencies = ["acme"]\n# ///\n'
ACME = 'dependencies = ["acme"]\n'
PINNED = """[tool.uv.sources]
acme = {index = "ours"}
[[tool.uv.index]]
name = "ours"
url = "PRIVATE"
explicit = true"""
MINOR = sys.version_info.minor


@pytest.fixture(scope="module")
def indexes(tmp_path_factory):
    """Version N of `acme` was uploaded in the year 2020 + N."""
    root = tmp_path_factory.mktemp("indexes")
    for index in ("public", "private"):
        for version in (1, 2):
            publish(root / index / "acme", "acme", version, f"print('{index} {version}')")

    def link(wheel):
        uploaded = f"202{wheel.name.split('-')[1]}-01-01T00:00:00Z"
        return f'<a href="{wheel.name}" data-upload-time="{uploaded}">{wheel.name}</a>'

    def answer(path):
        found = root / path.strip("/")
        if found.is_dir():
            return 200, "".join(map(link, found.iterdir())).encode()
        return (200, found.read_bytes()) if found.exists() else (404, b"")

    with serving(answer) as url:
        yield url


@pytest.fixture
def provide(indexes, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{indexes}/public")
    cache = Environments(tmp_path / "environments", None)

    async def ignore(_):
        pass

    async def environment_for(toml, *dependencies):
        lines = ["/// script", *toml.replace("PRIVATE", f"{indexes}/private").split("\n"), "///"]
        (tmp_path / "a.py").write_text("".join(f"# {line}\n" for line in lines))
        header = Header.read(tmp_path / "a.py").with_dependencies(dependencies)
        return await cache.provide("org", header, ignore)

    return environment_for


def output(environment, code="import acme"):
    python = environment.prefix / "bin/python"
    return subprocess.check_output([python, "-c", code], text=True).strip()


@pytest.mark.parametrize(
    ("toml", "dependencies", "installed"),
    [
        (ACME, [], "public 2"),
        (ACME + PINNED, [], "private 2"),
        (ACME + PINNED, ["acme<2"], "private 1"),
        (PINNED, ["acme"], "private 2"),
        (ACME + '[[tool.uv.index]]\nurl = "PRIVATE"', [], "private 2"),
        (ACME + '[[tool.uv.index]]\nurl = "PRIVATE"\ndefault = true', [], "private 2"),
        (ACME + '[tool.uv]\nindex-url = "PRIVATE"', [], "private 2"),
        (ACME + '[tool.uv]\nconstraint-dependencies = ["acme<2"]', [], "public 1"),
        (ACME + '[tool.uv]\nexclude-newer = "2021-06-01T00:00:00Z"', [], "public 1"),
    ],
)
async def test_the_header_decides_what_is_installed(provide, toml, dependencies, installed):
    assert output(await provide(toml, *dependencies)) == installed


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ("dependencies = [", "header"),
        ('dependencies = "a"', "list of strings"),
        ('requires-python = "<3"', "requires-python"),
        (ACME + "[tool.uv]\nmisspelt = 1", "misspelt"),
        (ACME + '[tool.uv.sources]\nacme = {index = "ours"}', "undeclared index"),
        (ACME + '[tool.uv.sources]\nacme = {path = "../acme"}', "not found"),
    ],
)
async def test_what_cannot_be_honoured_is_refused(provide, toml, said):
    with pytest.raises(StartFailure, match=f"^dependencies: .*{said}"):
        await provide(toml)


async def test_a_cached_environment_costs_no_call_of_uv(provide, monkeypatch):
    first = await provide(ACME)
    monkeypatch.delattr(environments, "find_uv_bin")
    assert await provide(f"# A comment.\n{ACME}") == first


async def test_a_damaged_environment_is_built_again(provide):
    environment = await provide(ACME)
    environment.discard_if_damaged()
    assert environment.is_ready()
    (environment.prefix / "bin/python").unlink()
    assert output(await provide(ACME)) == "public 2"
    next(environment.prefix.rglob("acme.py")).write_text("")
    environment.discard_if_damaged()
    assert output(await provide(ACME)) == "public 2"


@pytest.mark.parametrize(
    ("wanted", "version"),
    [
        (f">=3.{MINOR + 1}", f"3.{MINOR + 1}"),
        (f"<3.{MINOR}", f"3.{MINOR - 1}"),
        ("~=3.9.2", "3.9"),
        ("==3.10.4", "3.10.4"),
    ],
)
def test_the_nearest_allowed_python_is_chosen(wanted, version):
    assert nearest_python(SpecifierSet(wanted)) == version


@pytest.mark.slow
def test_a_script_gets_the_python_that_it_asks_for(api):
    minor = 12 if MINOR != 12 else 13
    header = f'# /// script\n# requires-python = "==3.{minor}.*"\n# ///\n'
    run = api.ended(api.start(header + "import ssl, sys; print(sys.version_info[1])", ".py"), 170)
    assert (run["reason"], api.logs(run["id"])) == (None, f"{minor}\n")


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("#!/usr/bin/env python\n" + HEADER, id="after a shebang"),
        pytest.param("\ufeff" + HEADER.replace("\n", "\r\n"), id="saved on Windows"),
        pytest.param(HEADER.replace("\n", " \n").strip(), id="trailing spaces"),
    ],
)
def test_a_header_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "a.py").write_bytes(text.encode())
    assert Header.read(tmp_path / "a.py").dependencies == ["acme"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        pytest.param(f"{HEADER}\n{HEADER}", "more than one", id="two blocks"),
        pytest.param(HEADER * 2, "more than one", id="two adjacent blocks"),
        pytest.param("# /// script\n" * 80_000, "no closing", id="never closed"),
    ],
)
def test_a_header_that_uv_would_refuse_is_refused(tmp_path, text, said):
    (tmp_path / "a.py").write_text(text)
    with pytest.raises(StartFailure, match=said):
        Header.read(tmp_path / "a.py")
