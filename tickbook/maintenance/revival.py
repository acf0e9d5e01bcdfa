"""Starts the workflow of each open journal that has none, as after Temporal has lost its data."""

from temporalio.client import Client

from tickbook.store import commands, journals
from tickbook.store.database import Pool
from tickbook.temporal import messages
from tickbook.temporal.client import RPC_TIMEOUT
from tickbook.temporal.signals import Signals, send_all

_RUNNING = f"WorkflowType = '{messages.SCHEDULE_WORKFLOW}' AND ExecutionStatus = 'Running'"


class Revival:
    def __init__(self, pool: Pool, client: Client, signals: Signals) -> None:
        self.open_journals = 0
        """How many there were at the last check."""
        self._pool = pool
        self._client = client
        self._signals = signals

    async def start_missing(self) -> None:
        self.open_journals = await journals.count_open(self._pool)
        running = await self._client.count_workflows(_RUNNING, rpc_timeout=RPC_TIMEOUT)
        if running.count == self.open_journals:
            return
        # A command's own signal starts the workflow, so a new schedule needs no second one.
        wanted = await journals.open_ids(self._pool) - await commands.awaiting(self._pool)
        listed = self._client.list_workflows(_RUNNING, rpc_timeout=RPC_TIMEOUT)
        found = {workflow.id async for workflow in listed}
        lost = [each for each in wanted if messages.workflow_id(each) not in found]
        await send_all(self._signals.nudge(each, "its workflow was not found") for each in lost)
