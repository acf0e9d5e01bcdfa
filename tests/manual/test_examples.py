"""The manual's examples, run as they are printed."""

import os
import re
import sqlite3
import subprocess
import sysconfig
from contextlib import closing

import pytest

from tests.support.client import SELDOM, unique
from tests.support.manual import ROOT, examples


@pytest.fixture
def shell(stack, tmp_path):
    path = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"
    env = {"PATH": path, "TICKBOOK_HOME": str(stack.home.path)}

    def run(commands):
        done = subprocess.run(
            ["sh", "-ec", commands], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, commands + done.stdout + done.stderr
        return done.stdout

    return run


def test_the_readme_loads_history_fixes_a_bug_redoes_the_range_and_proves_it(api, shell, tmp_path):
    name = unique()
    (tmp_path / "rollup.py").write_text(examples("README.md", "python")[0])
    _, *steps = examples("README.md", "sh", "Schedule your own script")
    api.created.append(name)

    assert "Authentic" in shell(re.sub(r" rollup(?=\s)", f" {name}", "".join(steps)))

    week = api.journal(name)[:7]
    assert len(week) == 7
    for day in week:
        named = [api.logs(run).split()[-1] for run in day["attempts"]]
        assert named == [day["window_end"][:10], day["window_start"][:10]]

    for page in ("docs/recovery.md", "docs/receipts.md"):
        for commands in examples(page, "sh"):
            shell(re.sub(r" rollup(?= |$)", f" {name}", commands, flags=re.MULTILINE))
    shown = api.schedule(name)
    assert (shown["retries"], shown["auto_recover"], shown["delay_seconds"]) == (3, True, 900)


def test_the_repeatable_script_gives_one_result_however_often_it_runs(api, tmp_path):
    with closing(sqlite3.connect(tmp_path / "trips.db")) as db:
        db.executescript("""
            CREATE TABLE rollups (window_start, window_end, trips);
            CREATE TABLE trips (at);
            INSERT INTO trips VALUES ('2026-01-01T00:00:00Z'), ('2026-01-02T00:00:00Z');
        """)
        (source,) = examples("docs/scripts.md", "python")
        schedule = api.create(source, ".py", args=[str(tmp_path / "trips.db")], **SELDOM)
        for _ in range(2):
            assert api.ended(api.run_now(schedule))["state"] == "SUCCEEDED"
        assert db.execute("SELECT trips FROM rollups").fetchall() == [(1,)]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_each_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
