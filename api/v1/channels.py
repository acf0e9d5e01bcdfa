"""Channels: named, secret URLs that notices go to."""

import asyncio
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field

from api.models.fields import Body, ChannelName
from api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, page_from_all
from api.session import Authenticated, Session
from tickbook.core.errors import Conflict, NotFound
from tickbook.core.quoting import brief
from tickbook.notify.channels import parse_channel
from tickbook.notify.delivery import console_url, send_to_channel
from tickbook.notify.notices import Deferred, Rejected
from tickbook.notify.wording import Message
from tickbook.store import channels
from tickbook.store.database import Sql, now, transaction

router = APIRouter(tags=["channels"])


class ChannelSpec(Body):
    url: Annotated[str, Field(max_length=4000, description="A secret. It is never returned.")]


class Channel(BaseModel):
    name: str
    kind: str = Field(description="`webhook`, `slack`, `pagerduty`, `teams` or another service.")
    last_error: str | None = Field(description="Why the latest try failed, if it did.")
    queued: int = Field(description="How many notices wait to be sent.")
    schedules: list[str] = Field(description="Those that notify it.")


class SavedChannel(Channel):
    secret: str | None = Field(description="A plain webhook's signing secret, shown only now.")


class TestedChannel(Channel):
    delivered: bool


@router.put("/channels/{name}")
async def put_channel(session: Authenticated, name: ChannelName, spec: ChannelSpec) -> SavedChannel:
    """Create a channel or replace its URL. A plain webhook gets a new signing secret."""
    session.require("admin")
    channel = await asyncio.to_thread(parse_channel, spec.url)
    async with transaction(session.pool) as connection:
        await channels.put(connection, session.service.vault, session.org_id, name, channel)
        saved = await _find(session, connection, name)
    return SavedChannel(**dict(saved), secret=channel.secret if saved.kind == "webhook" else None)


@router.get("/channels")
async def list_channels(
    session: Authenticated, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[Channel]:
    found = await channels.listed(session.pool, session.org_id)
    return page_from_all(found, limit, cursor, lambda each: Channel(**each._asdict()))


@router.get("/channels/{name}")
async def get_channel(session: Authenticated, name: str) -> Channel:
    return await _find(session, session.pool, name)


@router.post("/channels/{name}/test")
async def test_channel(session: Authenticated, name: str) -> TestedChannel:
    """Send a test notice now, once. In PagerDuty it opens an incident and resolves it."""
    session.require("admin")
    channel, moment = await _find(session, session.pool, name), await now(session.pool)
    key = f"test.{moment:%Y%m%dT%H%M%S%f}"
    title = f"This is a test of the Tickbook channel {name}"
    message = Message(key, "test", moment, title, console_url(session.service), incidents=[key])
    error = None
    try:
        await send_to_channel(session.service, session.org_id, name, message)
    except (Deferred, Rejected) as refusal:
        error = str(refusal)
    return TestedChannel(**dict(channel, last_error=error), delivered=error is None)


@router.delete("/channels/{name}")
async def delete_channel(session: Authenticated, name: str) -> Channel:
    """Refused while a schedule notifies the channel."""
    session.require("admin")
    async with transaction(session.pool) as connection:
        await session.lock_settings(connection)
        channel = await _find(session, connection, name)
        if channel.schedules:
            names = ", ".join(channel.schedules)
            raise Conflict(f"these schedules notify the channel: {names}", code="in_use")
        await channels.delete(connection, session.org_id, name)
    return channel


async def _find(session: Session, sql: Sql, name: str) -> Channel:
    for channel in await channels.listed(sql, session.org_id):
        if channel.name == name:
            return Channel(**channel._asdict())
    raise NotFound(f"no channel {brief(name)}")
