"""The source of the last release, for tests that upgrade from it."""

import subprocess
from pathlib import Path

COMMIT = "3f8f483"  # 0.1.3


def unpack(folder):
    """Unpack the release into `folder`, and return the variables that make Python run it.

    Python must be started with `-P` or in another folder, or else it finds today's source first.
    """
    folder.mkdir(parents=True, exist_ok=True)
    parts = ["tickbook", "workflows", "activities", "api", "worker.py", "temporal-dev.yaml"]
    archive = subprocess.check_output(
        ["git", "archive", COMMIT, *parts], cwd=Path(__file__).parents[2]
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}
