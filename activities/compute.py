"""Fetching a job's script, and handing its runs to this worker's runner."""

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from tickbook.runner.runner import Runner
from tickbook.temporal.messages import Fetched, Submission, Submitted


class ComputeActivities:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    @activity.defn
    async def fetch_script(self, submission: Submission) -> Fetched:
        return await self._runner.fetch(submission)

    @activity.defn
    async def submit_compute(self, submission: Submission) -> Submitted:
        """Returns once the runner holds the runs, so that no activity spans a run."""
        if await self._runner.hold(submission):
            return Submitted(host=self._runner.host)
        if activity.info().is_local:
            return Submitted(host=None)
        raise ApplicationError("this worker is stopping", category=ApplicationErrorCategory.BENIGN)
