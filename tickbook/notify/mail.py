"""What a notice says, and the server that it goes through."""

import json
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.utils import formatdate
from urllib.parse import unquote, urlsplit

import aiosmtplib

from tickbook.core.errors import Invalid
from tickbook.core.events import AttemptEnded, AutoDisabled, Event, Missed, Unrun
from tickbook.core.summary import summarize
from tickbook.notify.notices import NoticeKind
from tickbook.receipts.envelope import Envelope
from tickbook.settings import Settings
from tickbook.store.database import Row

_WORDS: dict[NoticeKind, tuple[str, str]] = {
    "failing": ("is failing", "Read the log of its last run: tickbook run list --schedule {}"),
    "stalled": ("has stalled", "Raise the command's cap, or have it honour `seen_param`."),
    "recovered": ("has recovered", "See what is left to rerun: tickbook journal {} --holes"),
    "hole": ("left a hole", "Rerun what is missing: tickbook backfill {}"),
    "disabled": ("was auto-disabled", "Mend the cause, then: tickbook schedule resume {}"),
}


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

    async def send(self, message: EmailMessage) -> None:
        # A password crosses the network only under TLS.
        must_upgrade = (
            self.password and not self.tls and self.host not in ("localhost", "127.0.0.1")
        )
        await aiosmtplib.send(
            message,
            hostname=self.host,
            port=self.port,
            username=self.username,
            password=self.password,
            use_tls=self.tls,
            start_tls=True if must_upgrade else None,
            timeout=30,
        )


def compose(settings: Settings, notice: Row, event: Event, checkpoint: Envelope) -> EmailMessage:
    name, schedule_id = notice["name"], notice["schedule_id"]
    happened, advice = _WORDS[notice["kind"]]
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
    message["To"] = notice["recipients"]
    message["Date"] = formatdate()
    # The same on a retry, so that mail programs show a notice that was sent twice only once.
    message["Message-ID"] = f"<{schedule_id}.{notice['seq']}@tickbook.invalid>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content("\n\n".join(paragraphs) + "\n")
    message.add_attachment(signed.encode(), "application", "json", filename="checkpoint.json")
    return message


def _reason(event: Event) -> str | None:
    if isinstance(event, AttemptEnded):
        return event.outcome.reason
    return event.reason if isinstance(event, Unrun | Missed | AutoDisabled) else None
