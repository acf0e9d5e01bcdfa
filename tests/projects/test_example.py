"""The example platform, deployed and corrected as its README says."""

import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from uv import find_uv_bin

from tests.support.client import Api
from tests.support.manual import ROOT
from tests.support.projects import lock

TOKEN = "correct-horse"
FIGURES = """import duckdb, sys
print(*duckdb.connect(sys.argv[1]).sql("SELECT orders, net_cents FROM daily_sales").fetchone())"""


@pytest.fixture
def shop():
    command = [sys.executable, ROOT / "examples/platform/shop_api.py", "0"]
    env = os.environ | {"SHOP_TOKEN": TOKEN}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()
        server.kill()


def replace_in(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_change_to_the_shared_package_reaches_the_report(
    offline, new_stack, shop, tmp_path_factory
):
    stack, warehouse = new_stack(), tmp_path_factory.mktemp("data") / "warehouse.duckdb"
    cli, api = offline.aim_at(stack), Api(stack)
    cli.timeout = 500
    root = shutil.copytree(ROOT / "examples/platform", cli.folder / "platform")
    replace_in(root / "tickbook.yaml", 'cron: "*/5 * * * *"', "interval: 10s")
    today = datetime.now(UTC).date()
    day = {"from": f"{today - timedelta(days=1)}T00:00:00Z", "to": f"{today}T00:00:00Z"}
    span = ("--from", day["from"], "--to", day["to"])

    def outcome():
        """The report's figures, and the digest in the latest receipt of each window."""
        cli("coverage", "report", *span, "--wait", "--timeout", "4m")
        api.settle("ingest")  # This leaves the DuckDB file free to be read.
        read = [find_uv_bin(), "run", "-q", "--project", root, "python", "-c", FIGURES, warehouse]
        figures = subprocess.check_output(read, text=True).split()
        ended = [e for name in ("rollup", "report") for e in api.events(name) if "outcome" in e]
        digests = {
            tuple(e["run"]["window"].values()): e["outcome"]["project_sha256"]
            for e in ended
            if e["run"]["window"]["end"] <= day["to"]
        }
        return figures, list(digests.values())

    secrets = f"SHOP_URL={shop}\nSHOP_TOKEN={TOKEN}\nWAREHOUSE={warehouse}\n"
    cli("identity", "create", "acme-etl", "--plain", "WAREHOUSE", "--env", "-", stdin=secrets)
    lock(root)
    first = cli.json("apply", root / "tickbook.yaml")["project"]["sha256"]
    for name in ("rollup", "report"):
        cli("backfill", name, *span, "--no-wait")
    assert outcome() == (["48", "48000"], [first] * 25)

    replace_in(root / "src/acme/pricing.py", "VAT_PERCENT = 20", "VAT_PERCENT = 25")
    second = cli.json("apply", root / "tickbook.yaml")["project"]
    assert second["files"] == {"added": [], "changed": ["src/acme/pricing.py"], "removed": []}
    cli("backfill", "rollup", *span, "--redo", "--downstream")
    assert outcome() == (["48", "46080"], [second["sha256"]] * 25)
    assert len(api.runs("report", trigger="rerun")) == 2
    for name in ("ingest", "rollup", "report"):
        api.verified(name)
