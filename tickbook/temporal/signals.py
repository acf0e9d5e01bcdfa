"""Tells a schedule that there is news.

A signal carries its news for the history's readers. The schedule acts on the row that was
committed before it, so a signal may be late, repeated or lost: the worker sends it again.
"""

import asyncio
from collections.abc import Awaitable, Iterable
from datetime import timedelta

import structlog
from temporalio.client import Client, WorkflowUpdateFailedError
from temporalio.client import WorkflowUpdateRPCTimeoutOrCancelledError as CutShort
from temporalio.service import RPCError, RPCStatusCode

from tickbook.core.commands import Command, Create
from tickbook.core.facts import Facts
from tickbook.core.values import Value
from tickbook.faults import fault_point
from tickbook.temporal import messages
from tickbook.temporal.client import log_level_of
from tickbook.temporal.markdown import heading

WORKFLOW_TASK_TIMEOUT = timedelta(seconds=10)
"""How long a schedule waits for a worker that took its turn and then froze.

A shorter time leaves a busy worker too little room to renew a long task, as in a backfill.
"""

_AT_ONCE = 16
_SUMMARY_BYTES = 250  # Temporal allows 400, which must also hold the signature.
_TIMEOUT_SECONDS = 3
_UPDATE_SECONDS = 10
_UNDELIVERED = (RPCError, RuntimeError, TimeoutError)  # A failed connect is the second.

log = structlog.get_logger()


class Signals:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def command(self, schedule_id: str, command: Command) -> bool:
        return await self._send(schedule_id, command.order.kind, command)

    async def update(self, schedule_id: str, name: str, news: Value, facts: Facts | None) -> bool:
        """Returns once the schedule has had its turn.

        An update costs Temporal one write where a signal costs three. It is not kept for a
        workflow that is absent or slow, so then a signal follows.
        """
        handle = self._client.get_workflow_handle(messages.workflow_id(schedule_id))
        fault_point("before-signal")
        try:
            async with asyncio.timeout(_UPDATE_SECONDS):
                await _cancellably(handle.execute_update(name, args=[news, facts]))
        except (*_UNDELIVERED, CutShort, WorkflowUpdateFailedError):
            return await self._send(schedule_id, name, news)
        fault_point("after-signal")
        return True

    async def nudge(self, schedule_id: str, why: str) -> bool:
        return await self._send(schedule_id, messages.NUDGE, messages.Nudge(why=why))

    async def _send(self, schedule_id: str, name: str, news: Value) -> bool:
        fault_point("before-signal")
        try:
            async with self._turns, asyncio.timeout(_TIMEOUT_SECONDS):
                await self._signal_or_start(schedule_id, name, news)
        except _UNDELIVERED as error:
            details = {"schedule": schedule_id, "signal": name, "error": repr(error)}
            log.log(log_level_of(error), "signal not delivered", **details)
            return False
        fault_point("after-signal")
        return True

    async def _signal_or_start(self, schedule_id: str, name: str, news: Value) -> None:
        """A new workflow and a lost one begin the same way. A plain signal is the cheaper call."""
        workflow_id = messages.workflow_id(schedule_id)
        try:
            await self._client.get_workflow_handle(workflow_id).signal(name, news)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            await self._client.start_workflow(
                messages.SCHEDULE_WORKFLOW,
                schedule_id,
                id=workflow_id,
                task_queue=messages.SCHEDULE_QUEUE,
                task_timeout=WORKFLOW_TASK_TIMEOUT,
                start_signal=name,
                start_signal_args=[news],
                static_summary=_summary(news),
            )


def _summary(news: Value) -> str | None:
    """It cannot be changed later, so the workflow's current details say the same afresh."""
    order = news.order if isinstance(news, Command) else None
    summary = f"As created: {heading(order.terms)}" if isinstance(order, Create) else ""
    return summary if 0 < len(summary.encode()) <= _SUMMARY_BYTES else None


async def _cancellably(update: Awaitable[object]) -> None:
    """The SDK turns a cancellation into an error of its own."""
    try:
        await update
    except CutShort as error:
        if isinstance(error.__cause__, asyncio.CancelledError):
            raise error.__cause__ from None
        raise


async def send_all(signals: Iterable[Awaitable[bool]]) -> bool:
    """Send a few at a time, and say whether all arrived.

    Once Temporal is seen to be away, the rest wait for the next round.
    """
    remaining = iter(signals)

    async def send() -> bool:
        for signal in remaining:
            if not await signal:
                return False
        return True

    return all(await asyncio.gather(*(send() for _ in range(8))))
