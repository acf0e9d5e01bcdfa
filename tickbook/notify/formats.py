"""The requests that carry a message to each service. Names and logs stay text in all of them."""

import html
import re
from typing import Any

from tickbook.core.values import iso
from tickbook.notify.wording import Message

Body = dict[str, Any]

_BREAK = "\N{ZERO WIDTH SPACE}"


def webhook(message: Message) -> Body:
    checkpoint = message.checkpoint.as_json() if message.checkpoint else None
    data = _details(message) | {"title": message.title, "checkpoint": checkpoint}
    return {"type": f"schedule.{message.kind}", "timestamp": iso(message.at), "data": data}


def slack(message: Message) -> Body:
    """Slack reads a mention or a link only between angle brackets, which are escaped."""
    text = re.sub(r"@(?=channel|here|everyone|all)", f"@{_BREAK}", message.text, flags=re.I)
    return {"text": html.escape(text, quote=False), "mrkdwn": False, "unfurl_links": False}


def teams(message: Message) -> Body:
    """An Adaptive Card. A `TextRun`, unlike a `TextBlock`, is not read as Markdown."""
    runs = [{"text": message.title, "weight": "Bolder"}]
    runs += [{"text": line} for line in message.body.splitlines() if line]
    card = {
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun"} | run]} for run in runs],
        "actions": [{"type": "Action.OpenUrl", "title": "Open in Tickbook", "url": message.link}],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


def pagerduty(message: Message, routing_key: str) -> list[Body]:
    """Events API v2. A hole opens no incident, since no later notice would resolve it."""
    trigger = {
        "event_action": "trigger",
        "payload": {
            "summary": message.title,
            "source": "tickbook",
            "severity": "info" if message.kind == "test" else "error",
            "timestamp": iso(message.at),
            "custom_details": _details(message),
        },
        "links": [{"href": message.link, "text": "Open in Tickbook"}],
    }
    resolve: Body = {"event_action": "resolve"}
    special: dict[str, list[Body]] = {
        "recovered": [resolve],
        "hole": [],
        "test": [trigger, resolve],
    }
    return [
        {"routing_key": routing_key, "dedup_key": key} | action
        for key in message.incidents
        for action in special.get(message.kind, [trigger])
    ]


def inert(text: str) -> str:
    """For a service whose markup is unknown: break up whatever could be a mention, tag or link."""
    return re.sub(r"([@<\]`])", rf"\1{_BREAK}", text)


def _details(message: Message) -> Body:
    window = message.window
    return {
        "schedule": message.schedule,
        "schedule_id": message.schedule_id,
        "window_start": iso(window.start) if window else None,
        "window_end": iso(window.end) if window else None,
        "reason": message.reason,
        "command": message.command,
        "link": message.link,
        "log": message.log or None,
    }
