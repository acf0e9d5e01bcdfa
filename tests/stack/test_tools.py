import subprocess
import sys

import pytest

from tickbook.core.errors import TickbookError
from tickbook.stack import tools

SMALL_TOOL = tools.Tool("make", "4.4.1")


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.usefixtures("empty_cache")
def test_two_installs_at_once_replace_an_interrupted_one_once():
    (SMALL_TOOL.prefix / "bin").mkdir(parents=True)
    (SMALL_TOOL.prefix / "bin" / "make").write_text("cut short")

    installs = [
        subprocess.Popen(SMALL_TOOL.install_command, stderr=subprocess.PIPE, text=True)
        for _ in range(2)
    ]

    assert "".join(install.communicate()[1] for install in installs).count("Installing") == 1
    assert (
        SMALL_TOOL.version
        in subprocess.check_output([SMALL_TOOL.program("make"), "--version"]).decode()
    )


@pytest.mark.usefixtures("empty_cache")
def test_a_failed_install_names_the_package():
    with pytest.raises(TickbookError, match=r"could not install make 0\.0\.0"):
        tools.Tool("make", "0.0.0").program("make")


def test_the_supervisor_loads_no_heavy_library():
    code = "import sys, tickbook.stack.up; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert "tickbook.stack.tools" in loaded
    assert not {"rattler", "pydantic", "temporalio", "httpx"} & set(loaded)


@pytest.mark.usefixtures("empty_cache")
def test_a_tool_that_has_lost_a_file_is_installed_again():
    SMALL_TOOL.program("make").unlink()

    assert subprocess.check_output([SMALL_TOOL.program("make"), "--version"]).startswith(b"GNU")
