"""The forms of the settings page's channels."""

from api.console.gate import Admin, Posted, console_router
from api.console.visit import Done
from api.models.fields import ChannelName
from api.v1 import channels
from tickbook.core.errors import Conflict

router = console_router()


class _NewChannel(channels.ChannelSpec):
    channel: ChannelName


@router.post("/settings/channels")
async def save_channel(visit: Admin, form: Posted) -> Done:
    new = _NewChannel(channel=form["channel"], url=form["url"])
    saved = await channels.put_channel(visit.session, new.channel, new)
    if saved.secret:
        return Done(
            notice="Copy this signing secret now: it is shown only once.",
            secret=saved.secret,
        )
    return Done(notice=f"Saved. Add channel:{saved.name} to a schedule's notices.")


@router.post("/settings/channels/{name}/test")
async def test_channel(visit: Admin, name: str) -> Done:
    tested = await channels.test_channel(visit.session, name)
    if not tested.delivered:
        raise Conflict(f"the test of {name} failed: {tested.last_error}", code="not_delivered")
    return Done(notice=f"{name} took the test notice.")


@router.post("/settings/channels/{name}/remove")
async def remove_channel(visit: Admin, name: str) -> Done:
    return Done(notice=f"Removed {(await channels.delete_channel(visit.session, name)).name}.")
