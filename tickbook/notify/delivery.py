"""Sending to a stored channel, which workers do with notices and the API does as a test."""

import json
from contextlib import suppress

import structlog

from tickbook.notify.notices import Deferred, Rejected
from tickbook.notify.wording import Message
from tickbook.service import Service
from tickbook.store import channels

log = structlog.get_logger()


async def send_to_channel(service: Service, org_id: str, name: str, message: Message) -> None:
    """The outcome is kept with the channel, where its users can see it."""
    channel = await channels.find(service.pool, service.vault, org_id, name)
    if channel is None:
        raise Rejected("the channel was deleted")
    try:
        await channel.send(message)
    except (Deferred, Rejected) as error:
        log.warning("a channel did not take a notice", channel=name, error=str(error))
        await channels.set_last_error(service.pool, org_id, name, str(error))
        raise
    await channels.set_last_error(service.pool, org_id, name, None)


def console_url(service: Service) -> str:
    """`public_url`, or else the address at which the console is served on this machine."""
    settings = service.settings
    if settings.public_url:
        return settings.public_url.rstrip("/")
    with suppress(FileNotFoundError):
        return str(json.loads(service.home.client_file.read_bytes())["url"])
    return f"http://localhost:{settings.port}"
