"""Sending the notices in the outbox."""

import structlog
from temporalio import activity

from tickbook.notify import mail
from tickbook.service import Service
from tickbook.store import outbox, receipts

log = structlog.get_logger()


class MailActivities:
    def __init__(self, service: Service, server: mail.Server) -> None:
        self._service = service
        self._server = server

    @activity.defn
    async def send_mail(self, queue: str) -> bool:
        """Send a queue's oldest notice, and then remove it. Return False if there is none."""
        pool, settings = self._service.pool, self._service.settings
        notice = await outbox.oldest(pool, queue)
        if notice is None:
            return False
        checkpoint = await receipts.checkpoint(pool, self._service.keyring, notice.schedule_id)
        assert checkpoint
        message = mail.compose(settings, notice, receipts.event_of(notice.payload), checkpoint)
        try:
            await self._server.send(message)
        except mail.Rejected as reply:
            log.warning("a notice was rejected", schedule=notice.schedule_id, reply=str(reply))
        await outbox.remove(pool, notice)
        return True
