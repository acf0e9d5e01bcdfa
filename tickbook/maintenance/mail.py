"""Starts a mail workflow for each destination that has a notice waiting in the outbox."""

from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy

from tickbook.store import outbox
from tickbook.store.database import Pool
from tickbook.temporal import messages
from tickbook.temporal.client import RPC_TIMEOUT


async def start_sending(pool: Pool, client: Client) -> None:
    for queue in await outbox.due_for_nudge(pool):
        await client.start_workflow(
            messages.MAIL_WORKFLOW,
            queue,
            id=f"mail/{queue}",
            task_queue=messages.MAIL_QUEUE,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            rpc_timeout=RPC_TIMEOUT,
        )
