"""An SMTP server that keeps what it is sent."""

import email
import email.policy

from aiosmtpd.controller import Controller

from tickbook.stack.network import LOOPBACK, free_port


class Smtp:
    def __init__(self, **options):
        self._delivered = []
        self.replies = {}  # By address, for the recipients that are not accepted.
        self.port = free_port()
        self._controller = Controller(self, LOOPBACK, self.port, ready_timeout=30, **options)
        self.url = f"smtp://{LOOPBACK}:{self.port}"
        self.env = {"TICKBOOK_SMTP_URL": self.url}

    def start(self):
        self._controller.start()
        return self

    def close(self):
        self._controller.stop()

    def mail_to(self, address):
        """The `EmailMessage`s whose envelope named this address, oldest first."""
        return [message for recipients, message in self._delivered if address in recipients]

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.replies:
            envelope.rcpt_tos.append(address)
        return self.replies.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self._delivered.append((envelope.rcpt_tos, message))
        return "250 OK"
