"""What a notice says, and the server that it goes through."""

import json
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.utils import formatdate
from urllib.parse import unquote, urlsplit

import aiosmtplib

from tickbook.core.errors import Invalid, TickbookError
from tickbook.core.events import AttemptEnded, AutoDisabled, Event, Missed, Unrun
from tickbook.core.summary import summarize
from tickbook.notify.notices import Notice, NoticeKind
from tickbook.receipts.envelope import Envelope
from tickbook.settings import Settings

_LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")
_WORDS: dict[NoticeKind, tuple[str, str]] = {
    "failing": ("is failing", "Read the log of its last run: tickbook run list --schedule {}"),
    "stalled": ("has stalled", "Raise the command's cap, or have it honour `seen_param`."),
    "recovered": ("has recovered", "See what is left to rerun: tickbook journal {} --holes"),
    "hole": ("left a hole", "Rerun what is missing: tickbook backfill {}"),
    "late": ("is late", "See what holds it up: tickbook journal {}"),
    "disabled": ("was auto-disabled", "Mend the cause, then: tickbook schedule resume {}"),
}


class Rejected(TickbookError):
    """The server will never take this message, so there is no use in trying again."""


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


def compose(settings: Settings, notice: Notice, event: Event, checkpoint: Envelope) -> EmailMessage:
    name, schedule_id = notice.name, notice.schedule_id
    happened, advice = _WORDS[notice.kind]
    signed = json.dumps(checkpoint.as_json())
    paragraphs = [
        f"The schedule {name} {happened}.",
        "\n".join(filter(None, [summarize([event]), _reason(event)])),
        advice.format(schedule_id),
        *([f"{settings.public_url}/schedules/{schedule_id}"] if settings.public_url else []),
        "Keep the attached checkpoint: `tickbook verify --against` shows with it that no receipt\n"
        "up to now was later cut off or replaced.",
    ]
    message = EmailMessage()
    # `email` decodes whatever looks like an encoded word, and one can hold a line break.
    message["Subject"] = f"[Tickbook] {name} {happened}".replace("=?", "= ?")
    message["From"] = settings.mail_from
    message["To"] = notice.destination
    message["Date"] = formatdate()
    # A retry has the same id, so that mail programs show a repeated notice only once.
    message["Message-ID"] = f"<{schedule_id}.{notice.seq}@tickbook.invalid>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content("\n\n".join(paragraphs) + "\n")
    message.add_attachment(signed.encode(), "application", "json", filename="checkpoint.json")
    return message


def _reason(event: Event) -> str | None:
    if isinstance(event, AttemptEnded):
        return event.outcome.reason
    return event.reason if isinstance(event, Unrun | Missed | AutoDisabled) else None
