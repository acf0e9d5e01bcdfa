"""What every worker does on the side, so that nothing depends on one message arriving.

Each chore is safe to run on all workers at once.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta

import structlog
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError

from tickbook.maintenance.garbage import OldGarbage
from tickbook.runner.runner import Runner
from tickbook.service import Service
from tickbook.store import (
    catalog,
    claims,
    commands,
    health,
    idempotency,
    outbox,
    positions,
    run_files,
    runners,
)
from tickbook.store.database import UNAVAILABLE
from tickbook.temporal import messages
from tickbook.temporal.signals import Signals, send_all

_RUNNING = f"WorkflowType = '{messages.SCHEDULE_WORKFLOW}' AND ExecutionStatus = 'Running'"
_TIMEOUT = timedelta(seconds=10)
_OVERDUE = timedelta(seconds=20)
_SETTLING_SECONDS = 12

log = structlog.get_logger()


class Housekeeping:
    def __init__(self, service: Service, client: Client, signals: Signals, runner: Runner) -> None:
        self._settings = service.settings
        self._pool = service.pool
        self._client = client
        self._signals = signals
        self._runner = runner
        self._last_contact = self._in_contact_since = time.monotonic()

    async def run(self) -> None:
        chores: list[tuple[float, Callable[[], Awaitable[None]]]] = [
            (runners.HEARTBEAT_SECONDS, self._beat),
            (0.5, self._nudge_for_commands),
            (0.5, self._nudge_for_claims),
            (1, self._runner.sweep),
            (5, self._revive_workflows),
            (10, OldGarbage(self._runner.is_near_a_launch).collect_if_grown),
            (30, self._nudge_overdue),
            (60, self._clear_out),
        ]
        if self._settings.smtp_url:
            chores.append((1, self._start_mail))
        if self._settings.heartbeat_url:
            chores.append((60, self._tell_monitor))
        await asyncio.gather(self._runner.watch(), *(_every(*chore) for chore in chores))

    async def _beat(self) -> None:
        """After an outage of the database or of this worker, the others get time to speak up."""
        await self._runner.beat()
        now = time.monotonic()
        if now - self._last_contact > 3 * runners.HEARTBEAT_SECONDS:
            self._in_contact_since = now
        self._last_contact = now
        if now - self._in_contact_since > _SETTLING_SECONDS:
            for host in await runners.write_off_lost(self._pool):
                log.warning("wrote off the runs of a silent worker", host=host)

    async def _nudge_for_commands(self) -> None:
        due = await commands.due_for_nudge(self._pool)
        await send_all(self._signals.command(*each) for each in due)

    async def _nudge_for_claims(self) -> None:
        if due := await claims.due_for_nudge(self._pool):
            seen_to = await self._runner.see_to([each.run_id for each in due])
            await send_all(self._remind(each) for each in due if each.run_id not in seen_to)

    async def _remind(self, reminder: claims.Reminder) -> bool:
        schedule_id, run_id, report, _ = reminder
        if report:
            delivered = await self._signals.run_finished(schedule_id, run_id, report)
        else:
            delivered = await self._signals.nudge(schedule_id, f"{run_id} is still waiting")
        if delivered:
            await claims.note_delivered(self._pool, reminder)
        return delivered

    async def _nudge_overdue(self) -> None:
        overdue = await health.overdue(self._pool, _OVERDUE)
        await send_all(self._signals.nudge(each, "a tick is overdue") for each in overdue)

    async def _revive_workflows(self) -> None:
        running = await self._client.count_workflows(_RUNNING, rpc_timeout=_TIMEOUT)
        if running.count == await health.count_open_journals(self._pool):
            return
        # A command's own signal starts the workflow, so a new schedule needs no second one.
        wanted = await health.open_journals(self._pool) - await commands.awaiting(self._pool)
        listed = self._client.list_workflows(_RUNNING, rpc_timeout=_TIMEOUT)
        found = {workflow.id async for workflow in listed}
        lost = [each for each in wanted if messages.workflow_id(each) not in found]
        await send_all(self._signals.nudge(each, "its workflow was not found") for each in lost)

    async def _start_mail(self) -> None:
        for schedule_id in await outbox.due_for_nudge(self._pool):
            await self._client.start_workflow(
                messages.MAIL_WORKFLOW,
                schedule_id,
                id=f"mail/{schedule_id}",
                task_queue=messages.MAIL_QUEUE,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                rpc_timeout=_TIMEOUT,
            )

    async def _tell_monitor(self) -> None:
        """Silence is the alarm: no call is made unless both servers answer and ticks are served."""
        import httpx

        assert self._settings.heartbeat_url
        await self._client.service_client.check_health(timeout=_TIMEOUT)
        if await health.overdue(self._pool, 3 * _OVERDUE):
            return
        try:
            async with httpx.AsyncClient(timeout=_TIMEOUT.total_seconds()) as http:
                (await http.get(self._settings.heartbeat_url.get_secret_value())).raise_for_status()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            log.warning("the heartbeat URL did not answer", error=type(error).__name__)

    async def _clear_out(self) -> None:
        pool, settings = self._pool, self._settings
        if days := settings.log_retention_days:
            await run_files.expire(pool, "log", timedelta(days=days))
        if days := settings.item_retention_days:
            await run_files.expire(pool, "items", timedelta(days=days))
            await run_files.expire(pool, "output", timedelta(days=days))
        await catalog.drop_unused_blobs(pool)
        await positions.drop_abandoned(pool)
        await outbox.drop_unsendable(pool)
        await idempotency.drop_expired(pool)
        await self._runner.tidy()


async def _every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await chore()
        except (*UNAVAILABLE, RPCError) as error:
            log.debug("chore put off", chore=chore.__name__, error=repr(error))
            await asyncio.sleep(min(seconds, 2))
        except Exception:
            log.exception("chore failed", chore=chore.__name__)
            await asyncio.sleep(max(seconds, 10))
        else:
            await asyncio.sleep(seconds)
