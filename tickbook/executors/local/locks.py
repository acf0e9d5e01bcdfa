"""Asks uv whether a project's lock file still matches what the project requires."""

import asyncio
import os
import subprocess
from pathlib import Path

from uv import find_uv_bin

from tickbook.core.errors import Invalid
from tickbook.executors.local.uv_tools import python_for, uv_variables
from tickbook.runner.failure import StartFailure
from tickbook.sources.requirements import Requirements


def check_lock(root: Path, needs: Requirements) -> None:
    """This runs where the lock was made, since the answer depends on the user's own indexes."""
    try:
        python = asyncio.run(python_for(needs.requires_python))
    except StartFailure as failure:
        raise Invalid(f"cannot check uv.lock: {failure}") from None
    # Either of these would make uv pass any lock, or refuse the option.
    skipped = ("UV_FROZEN", "UV_LOCKED")
    own = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    variables = own | uv_variables(needs.uv_settings)
    checked = subprocess.run(
        [find_uv_bin(), "lock", "--check", "--python", str(python), "--color", "never"],
        cwd=root,
        env={name: value for name, value in variables.items() if name not in skipped},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if checked.returncode:
        complaint = " ".join(checked.stderr.split())[-1000:]
        raise Invalid(
            f"uv.lock is out of date or cannot be checked; run `uv lock`. uv said: {complaint}",
            code="lock_out_of_date",
        )
