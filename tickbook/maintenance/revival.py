"""Starts the workflow of each open journal that has none, or has one of an earlier release.

A new workflow goes on from the journal's receipts, so this is also how schedules are upgraded.
"""

from contextlib import suppress

from temporalio.client import Client, WorkflowExecution
from temporalio.service import RPCError

from tickbook.store import commands, journals
from tickbook.store.database import Pool
from tickbook.temporal import messages
from tickbook.temporal.client import RPC_TIMEOUT
from tickbook.temporal.signals import Signals, send_all

_RUNNING = f"WorkflowType = '{messages.SCHEDULE_WORKFLOW}' AND ExecutionStatus = 'Running'"
_CURRENT = f"{_RUNNING} AND TaskQueue = '{messages.SCHEDULE_QUEUE}'"


class Revival:
    def __init__(self, pool: Pool, client: Client, signals: Signals) -> None:
        self._pool = pool
        self._client = client
        self._signals = signals

    async def start_missing(self) -> None:
        open_journals = await journals.count_open(self._pool)
        running = await self._client.count_workflows(_CURRENT, rpc_timeout=RPC_TIMEOUT)
        if running.count == open_journals:
            return
        listed = self._client.list_workflows(_RUNNING, rpc_timeout=RPC_TIMEOUT)
        found = {workflow.id: workflow async for workflow in listed}
        await send_all(
            self._replace(each) for each in found.values() if each.task_queue in messages.OLD_QUEUES
        )
        # A command's own signal starts the workflow, so a new schedule needs no second one.
        wanted = await journals.open_ids(self._pool) - await commands.awaiting(self._pool)
        lost = [each for each in wanted if messages.workflow_id(each) not in found]
        await send_all(self._signals.nudge(each, "its workflow was not found") for each in lost)

    async def _replace(self, old: WorkflowExecution) -> bool:
        handle = self._client.get_workflow_handle(old.id, run_id=old.run_id)
        with suppress(RPCError):  # Another worker may have ended it first.
            await handle.terminate(reason="Tickbook was upgraded", rpc_timeout=RPC_TIMEOUT)
        return await self._signals.nudge(old.id.rpartition("/")[2], "Tickbook was upgraded")
