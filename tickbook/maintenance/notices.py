"""Starts a workflow for each destination that has a notice waiting in the outbox."""

from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy

from tickbook.service import Service
from tickbook.store import outbox
from tickbook.temporal import messages
from tickbook.temporal.client import RPC_TIMEOUT


async def start_sending(service: Service, client: Client) -> None:
    due = await outbox.due_for_nudge(service.pool, mail=bool(service.settings.smtp_url))
    for queue, is_channel in due.items():
        await client.start_workflow(
            messages.NOTICE_WORKFLOW,
            queue,
            id=f"notices/{queue}",
            task_queue=messages.CHANNEL_QUEUE if is_channel else messages.MAIL_QUEUE,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            rpc_timeout=RPC_TIMEOUT,
        )
