"""The manual's Spark runtime and script, exactly as they are printed."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.support.client import SELDOM, Api
from tests.support.manual import examples

TRIPS = """at,fare
2025-12-31T23:59:59Z,1
2026-01-01T00:00:00Z,20
2026-01-01T23:59:59Z,300
2026-01-02T00:00:00Z,4000
"""


def example(language):
    return examples("docs/runtimes.md", language, "Spark")[0]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_documented_spark_runtime_processes_its_window(new_stack, tmp_path):
    install = [find_uv_bin(), "pip", "install", "--quiet", "--python", sys.executable]
    subprocess.check_call([*install, "--target", tmp_path, "pyspark==4.0.1"])
    (tmp_path / "trips.csv").write_text(TRIPS)
    api = Api(new_stack(toml=example("toml").replace("/opt/spark", str(tmp_path / "pyspark"))))
    args = [str(tmp_path / "trips.csv")]
    schedule = api.create(example("python"), ".py", runtime="spark", args=args, **SELDOM)
    run = api.ended(api.run_now(schedule), 400)
    assert run["state"] == "SUCCEEDED", api.logs(run["id"])
    assert api.get(f"/runs/{run['id']}/output") == {"trips": 2, "fares": 320}
