"""Tickbook as a user installs it: outside the checkout, with none of its files in reach."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support import Stack, wait_for
from tests.support.manual import ROOT

NOBODY = 65534
IS_ROOT = os.geteuid() == 0


def uv(*words):
    subprocess.run([find_uv_bin(), "--quiet", *map(str, words)], check=True)


def a_python_that_anyone_can_run():
    for candidate in (sys.executable, shutil.which("python3", path=os.defpath)):
        program = Path(candidate).resolve()
        if not IS_ROOT or all(folder.stat().st_mode & 1 for folder in program.parents):
            return program
    raise AssertionError("no Python here can be run by an ordinary user")


@pytest.fixture(scope="module", params=["wheel", pytest.param("git", marks=pytest.mark.slow)])
def installed(request):
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        if request.param == "wheel":
            uv("build", "--wheel", "--out-dir", folder, ROOT)
        source = next(folder.glob("*.whl"), f"git+file://{ROOT}")
        uv("venv", "--python", a_python_that_anyone_can_run(), folder / "env")
        pinned = ("--constraint", ROOT / "constraints.txt", "--compile-bytecode")
        uv("pip", "install", "--python", folder / "env", *pinned, source)
        yield folder


@pytest.mark.timeout(400)
@pytest.mark.parametrize("user", ["root", "ordinary"] if IS_ROOT else ["ordinary"])
def test_the_demo_runs(installed, user):
    (folder := installed / user).mkdir()
    with closing(Stack(folder, env={"TICKBOOK_MIN_INTERVAL": ""})) as stack:
        command = ["env", "-C", folder, installed / "env/bin/tickbook", "up", "--demo", "--port=0"]
        if IS_ROOT and user == "ordinary":
            for path in (folder, stack.home.path):
                os.chown(path, NOBODY, NOBODY)
            stack.env["HOME"] = str(folder)
            command[:0] = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        stack.command = command
        stack.start()
        wait_for(lambda: "keeps running" in stack.output(), 150)
        assert stack.output().count("Authentic: ") == 2, stack.output()
        assert "Sign in" in stack.client(None).get("/", follow_redirects=True).text
        assert stack.stop() == 0
        assert stack.processes() == []
    shutil.rmtree(json.loads((stack.home.path / "demo.json").read_text())["folder"])
