import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

from tests.support.client import Api, moment
from tests.support.waiting import wait_for


def test_up_prints_its_addresses_and_holds_no_heavy_library(stack, cli):
    output = wait_for(lambda: "Temporal UI" in stack.output() and stack.output())

    assert stack.temporal_ui in output
    assert f"{stack.url}/sign-in/" in output
    assert cli("console").stdout.startswith(f"{stack.url}/sign-in/")
    assert "pydantic" not in Path(f"/proc/{stack.process.pid}/maps").read_text()


def test_the_demo_mends_a_hole_and_after_a_restart_says_how_to_mend_the_next(new_stack):
    stack = new_stack(start=False, env={"TICKBOOK_MIN_INTERVAL": ""})
    stack.command.append("--demo")
    api = Api(stack.start())
    wait_for(lambda: "keeps running" in stack.output(), 120)
    folder = Path(json.loads((stack.home.path / "demo.json").read_text())["folder"])

    assert stack.output().count("Authentic: ") == 2
    assert api.runs("trips", trigger="rerun", state="SUCCEEDED")
    with closing(sqlite3.connect(folder / "tickets.db")) as tickets:
        assert tickets.execute("SELECT count(*) FROM tickets").fetchone()[0] > 20
    before, after = re.findall(r"tickets opened in \[.*\): (\d+)", stack.output())
    assert int(after) > int(before)
    assert "Late items for this time came at" in stack.output()
    assert "STALE: input_changed: tickets" in stack.output()

    two_ticks_on = moment(api.schedule("trips")["next_tick"]).timestamp() + 3
    assert stack.stop(signal.SIGINT) == 0
    assert stack.processes() == []
    wait_for(lambda: time.time() > two_ticks_on)
    stack.start()
    wait_for(lambda: stack.output().count("keeps running") == 2, 60)

    restart = stack.output().split("Tickbook is ready")[2]
    assert "MISSED" in restart
    assert "Each tick" not in restart
    mend = re.search("To mend: (.* trips.*)", restart)[1]
    subprocess.run(mend, shell=True, check=True, env={"PATH": os.environ["PATH"]})
    assert not api.journal("trips", needs_recovery=True)
    assert api.schedule("tickets")["epoch"] == 1

    stack.kill()
    wait_for(lambda: not any("tickbook.demo" in p.info["cmdline"] for p in stack.processes()))
    shutil.rmtree(folder)
