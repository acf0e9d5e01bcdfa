"""Sending the notices in the outbox."""

import aiosmtplib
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
    async def send_mail(self, schedule_id: str) -> bool:
        """Send the oldest notice, and only then remove it. False if there is none."""
        pool, settings = self._service.pool, self._service.settings
        notice = await outbox.oldest(pool, schedule_id)
        if notice is None:
            return False
        checkpoint = await receipts.checkpoint(pool, self._service.keyring, schedule_id)
        assert checkpoint
        message = mail.compose(settings, notice, receipts.event_of(notice["payload"]), checkpoint)
        try:
            await self._server.send(message)
        except aiosmtplib.SMTPRecipientsRefused as refusal:
            if any(recipient.code < 500 for recipient in refusal.recipients):
                raise
            log.warning("the mail server refused every address", schedule=schedule_id)
        except aiosmtplib.SMTPDataError as refusal:
            if refusal.code < 500:
                raise
            # Sending it again would only hold back the notices behind it.
            log.warning("the mail server refused a notice", schedule=schedule_id, code=refusal.code)
        await outbox.remove(pool, schedule_id, notice["seq"])
        return True
