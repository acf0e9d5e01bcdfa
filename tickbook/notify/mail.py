"""A notice as a mail, and the server that it goes through."""

import json
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.utils import formatdate
from urllib.parse import unquote, urlsplit

import aiosmtplib

from tickbook.core.errors import Invalid, TickbookError
from tickbook.notify.notices import Rejected
from tickbook.notify.wording import Message

_ABOUT_THE_CHECKPOINT = (
    "Keep the attached checkpoint: `tickbook verify --against` shows with it that no receipt\n"
    "up to now was later cut off or replaced."
)
_LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Server:
    host: str
    port: int | None
    tls: bool
    username: str | None
    password: str | None = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> "Server":
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("smtp", "smtps") or not parts.hostname:
                raise ValueError
            username, password = (
                word and unquote(word) for word in (parts.username, parts.password)
            )
            return cls(parts.hostname, parts.port, parts.scheme == "smtps", username, password)
        except ValueError:
            form = "smtp://[user:password@]host[:port], or smtps://"
            raise Invalid(f"must be {form}", field="smtp_url") from None

    async def check(self) -> None:
        """Connect and sign in as `send` does, but send nothing."""
        try:
            async with self._client(timeout=10) as client:
                await client.noop()
        except (aiosmtplib.SMTPException, OSError) as error:
            raise TickbookError(f"cannot send through {self.host}: {error}") from None

    async def send(self, message: EmailMessage) -> None:
        """Send a message that has one recipient. Any error but `Rejected` is worth a retry."""
        try:
            async with self._client(timeout=30) as client:
                await client.send_message(message)
        except (aiosmtplib.SMTPRecipientsRefused, aiosmtplib.SMTPDataError) as error:
            reply = error if isinstance(error, aiosmtplib.SMTPDataError) else error.recipients[0]
            if reply.code < 500:
                raise
            raise Rejected(f"{reply.code} {reply.message}") from None

    def _client(self, timeout: float) -> aiosmtplib.SMTP:
        # A password, or anything sent by smtps://, crosses a network only under verified TLS.
        # Other mail may go in the clear, so checking its certificate would protect nothing.
        verified = self.host not in _LOCAL_HOSTS and (self.tls or bool(self.password))
        return aiosmtplib.SMTP(
            hostname=self.host,
            port=self.port,
            username=self.username,
            password=self.password,
            use_tls=self.tls,
            start_tls=True if verified and not self.tls else None,
            validate_certs=verified,
            timeout=timeout,
        )


def compose(sender: str, recipient: str, notice: Message) -> EmailMessage:
    paragraphs = [f"The schedule {notice.title}.", notice.body, _ABOUT_THE_CHECKPOINT]
    message = EmailMessage()
    # `email` decodes whatever looks like an encoded word, and one can hold a line break.
    message["Subject"] = f"[Tickbook] {notice.title}".replace("=?", "= ?")
    message["From"] = sender
    message["To"] = recipient
    message["Date"] = formatdate()
    message["Message-ID"] = f"<{notice.id}@tickbook.invalid>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content("\n\n".join(paragraphs) + "\n")
    if notice.checkpoint:
        signed = json.dumps(notice.checkpoint.as_json()).encode()
        message.add_attachment(signed, "application", "json", filename="checkpoint.json")
    return message
