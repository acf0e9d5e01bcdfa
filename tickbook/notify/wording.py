"""What a notice says, wherever it goes."""

import re
from dataclasses import dataclass, field
from datetime import datetime

from tickbook.core import events as e
from tickbook.core.values import Window, iso
from tickbook.notify.notices import Notice, NoticeKind
from tickbook.receipts.envelope import Envelope

LOG_BYTES = 2000
_LOG_LINES = 20
_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
_WORDS: dict[NoticeKind, tuple[str, str, str]] = {
    "failing": ("is failing", "Mend the cause, then", "rerun {id} {start}"),
    "stalled": (
        "has stalled",
        "Raise the command's cap or have it honour seen_param, then",
        "rerun {id} {start}",
    ),
    "recovered": ("has recovered", "See what is left to rerun", "journal {id} --holes"),
    "hole": ("left a hole", "Rerun what is missing", "backfill {id}"),
    "disabled": ("was auto-disabled", "Mend the cause, then", "schedule resume {id}"),
    "late": ("is late", "See what holds it up", "explain {id} {start}"),
}


@dataclass(frozen=True)
class Message:
    id: str
    """The same for each try, so that a receiver can drop a repeat."""
    kind: str
    at: datetime
    title: str
    link: str
    incidents: list[str] = field(default_factory=list)
    """The keys of the incidents that it opens or, for a recovery, resolves."""
    schedule: str | None = None
    schedule_id: str | None = None
    window: Window | None = None
    reason: str | None = None
    advice: str | None = None
    command: str | None = None
    log: str = ""
    checkpoint: Envelope | None = None

    @property
    def body(self) -> str:
        facts = [
            f"Window: {self.window}" if self.window else None,
            self.reason and f"Reason: {self.reason}",
            self.command and f"{self.advice}: {self.command}",
            self.link,
            self.log and f"\nThe end of its log:\n{self.log}",
        ]
        return "\n".join(filter(None, facts))

    @property
    def text(self) -> str:
        return f"{self.title}\n{self.body}"


def compose(
    notice: Notice,
    event: e.Event,
    *,
    console_url: str,
    incidents: list[str],
    upstream: str | None,
    log: bytes,
    checkpoint: Envelope | None,
) -> Message:
    """`upstream` names the schedule that is the cause, and `log` is the end of a masked log."""
    happened, advice, command = _WORDS[notice.kind]
    window = _window(event)
    reason = _reason(event)
    if upstream:
        others = "Other schedules that it holds up get no notice of their own for an hour"
        reason = f"{reason}, because of the upstream schedule {upstream}. {others}."
    elif notice.kind == "recovered":
        shared = incidents != [notice.schedule_id]
        reason = "no schedule is late because of the same upstream any more" if shared else None
    start = iso(window.start) if window else ""
    return Message(
        id=f"{notice.schedule_id}.{notice.seq}",
        kind=notice.kind,
        at=event.at,
        title=f"{notice.name} {happened}",
        link=f"{console_url}/schedules/{notice.schedule_id}",
        incidents=incidents,
        schedule=notice.name,
        schedule_id=notice.schedule_id,
        window=window,
        reason=reason and _CONTROLS.sub("", reason),
        advice=advice,
        command=f"tickbook {command.format(id=notice.schedule_id, start=start)}",
        log=_last_lines(log),
        checkpoint=checkpoint,
    )


def _window(event: e.Event) -> Window | None:
    match event:
        case e.AttemptEnded():
            return event.run.window
        case e.Unrun() | e.Invalidated():
            return event.window
        case e.Missed():
            return Window(start=event.start, end=event.ticks[-1])
        case e.Late():
            return Window(start=event.windows[0].start, end=event.windows[-1].end)
        case _:
            return None


def _reason(event: e.Event) -> str | None:
    match event:
        case e.AttemptEnded(outcome=outcome):
            return ": ".join(filter(None, [outcome.state, outcome.reason]))
        case e.Unrun() | e.Missed():
            return f"{event.type}: {event.reason}"
        case e.Invalidated():
            return "stale"
        case e.Late():
            return "not covered by its deadline"
        case e.AutoDisabled():
            return event.reason
        case e.Paused():
            return event.forced_by
        case _:
            return None


def _last_lines(log: bytes) -> str:
    lines = log[-LOG_BYTES:].decode(errors="replace").splitlines()[-_LOG_LINES:]
    return _CONTROLS.sub("", "\n".join(lines)).strip()
