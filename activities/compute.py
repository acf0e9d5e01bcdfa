"""Fetching a run's script, and handing the run to this worker's runner."""

import asyncio

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from tickbook.core.runs import Attempt
from tickbook.runner.runner import Runner
from tickbook.temporal.messages import Fetched, Submitted


class ComputeActivities:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    @activity.defn
    async def fetch_script(self, run: Attempt) -> Fetched:
        return await self._runner.fetch(run)

    @activity.defn
    async def submit_compute(self, run: Attempt) -> Submitted:
        """Returns once the runner holds the run, so that no activity spans a run."""
        # Temporal cancels local activities when it drops a workflow task. A run whose claim was
        # held by then would never be offered again, so it must still be taken on.
        held = await asyncio.shield(self._runner.hold(run))
        if not (held or activity.info().is_local or self._runner.serves(run)):
            raise ApplicationError(
                "this worker is stopping", category=ApplicationErrorCategory.BENIGN
            )
        return Submitted(host=self._runner.host, not_before=run.not_before, held=held)
