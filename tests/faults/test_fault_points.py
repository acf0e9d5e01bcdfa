"""A process dies on each side of the claim, the launch, the commit and the signal."""

from contextlib import suppress
from typing import get_args

import httpx
import pytest

from tests.support import wait_for
from tests.support.client import A_DAY, ENDED, SELDOM
from tickbook.faults import FaultPoint

# Between its claim and its launch, nobody can know that a run did not start.
EXPECTED = {"after-claim": ("INTERRUPTED", 0)}


@pytest.mark.parametrize("point", get_args(FaultPoint))
def test_a_command_is_never_lost_and_its_run_is_launched_at_most_once(api, tmp_path, point):
    launches = tmp_path / "launches"
    launches.touch()
    schedule = api.create(f'echo once >> "{launches}"; echo logged', **SELDOM)
    (api.stack.faults / point).touch()
    with suppress(httpx.TransportError):  # At the signal's two points it is the API that dies.
        api.post(f"/schedules/{schedule}/run-now", A_DAY, expect=(201, 202))
    wait_for(lambda: not (api.stack.faults / point).exists() and api.stack.healthy())

    (run,) = wait_for(lambda: [r for r in api.runs(schedule) if r["state"] in ENDED], 60)
    assert (run["state"], launches.read_text().count("once")) == EXPECTED.get(
        point, ("SUCCEEDED", 1)
    )
    assert api.logs(run["id"]) == "logged\n" * (run["state"] == "SUCCEEDED")
    assert api.verified(schedule).state.seq == 3
