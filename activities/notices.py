"""Sending the notices in the outbox."""

import asyncio

import structlog
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from tickbook.core.events import AttemptEnded, Event
from tickbook.notify import mail, wording
from tickbook.notify.delivery import console_url, send_to_channel
from tickbook.notify.notices import CHANNEL_PREFIX, Deferred, Notice, Rejected, upstream_cause
from tickbook.service import Service
from tickbook.store import incidents, outbox, receipts, run_files
from tickbook.store.database import transaction
from tickbook.temporal.messages import SEND_NOTICE

log = structlog.get_logger()


class NoticeActivities:
    def __init__(self, service: Service) -> None:
        self._service = service
        url = service.settings.smtp_url
        self._mail_server = mail.Server.parse(url.get_secret_value()) if url else None

    @activity.defn(name=SEND_NOTICE)
    async def send_notice(self, queue: str) -> bool:
        """Send a queue's oldest notice, and then remove it. Return False if there is none."""
        beating = asyncio.create_task(_keep_beating())
        try:
            while notice := await outbox.oldest(self._service.pool, queue):
                if await self._take(queue, notice):
                    return True
            return False
        except Deferred as error:
            raise ApplicationError(
                str(error), next_retry_delay=error.wait, category=ApplicationErrorCategory.BENIGN
            ) from None
        finally:
            beating.cancel()

    async def _take(self, queue: str, notice: Notice) -> bool:
        """Return whether it was sent. It is not if another notice speaks for its incident."""
        pool, event = self._service.pool, receipts.event_of(notice.payload)
        upstream = upstream_cause(event)
        key = f"{upstream}.{notice.kind}" if upstream else notice.schedule_id
        if notice.kind == "recovered":
            keys = await incidents.ended_by(pool, queue, notice)
        else:
            keys = [] if upstream and await incidents.was_told(pool, queue, key) else [key]
        if keys:
            await self._send(notice, await self._compose(notice, event, keys))
        async with transaction(pool) as connection:
            await outbox.remove(connection, notice)
            if notice.kind == "recovered":
                await incidents.leave(connection, queue, notice.schedule_id, keys)
            elif notice.kind != "hole":
                await incidents.join(connection, queue, key, notice.schedule_id, told=bool(keys))
            elif upstream:
                # No recovery follows a hole, so the row belongs to no schedule.
                await incidents.join(connection, queue, key, "", told=bool(keys))
        return bool(keys)

    async def _compose(self, notice: Notice, event: Event, keys: list[str]) -> wording.Message:
        pool, tail = self._service.pool, b""
        if isinstance(event, AttemptEnded) and event.outcome.failed:
            start = max(0, await run_files.log_length(pool, event.run.id) - wording.LOG_BYTES)
            tail = b"".join([p async for p in run_files.read(pool, event.run.id, "log", start)])
        upstream_id = upstream_cause(event)
        upstream = await receipts.load_state(pool, upstream_id) if upstream_id else None
        return wording.compose(
            notice,
            event,
            console_url=console_url(self._service),
            incidents=keys,
            upstream=upstream.terms.name if upstream else None,
            log=tail,
            checkpoint=await receipts.checkpoint(pool, self._service.keyring, notice.schedule_id),
        )

    async def _send(self, notice: Notice, message: wording.Message) -> None:
        try:
            if notice.destination.startswith(CHANNEL_PREFIX):
                name = notice.destination.removeprefix(CHANNEL_PREFIX)
                await send_to_channel(self._service, notice.org_id, name, message)
            else:
                assert self._mail_server, "only a worker with a mail server polls for mail"
                sender = self._service.settings.mail_from
                await self._mail_server.send(mail.compose(sender, notice.destination, message))
        except Rejected as reply:
            log.warning("a notice was rejected", schedule=notice.schedule_id, reply=str(reply))


async def _keep_beating() -> None:
    """Lets another worker take over within seconds if this one dies while a service hangs."""
    while True:
        activity.heartbeat()
        await asyncio.sleep(2)
