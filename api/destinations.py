"""Warns of notices that have no way out."""

from api.session import Session
from tickbook.notify.notices import CHANNEL_PREFIX
from tickbook.store import channels
from tickbook.store.database import Sql


async def warnings(session: Session, sql: Sql, name: str, notify: list[str]) -> list[str]:
    named = [
        each.removeprefix(CHANNEL_PREFIX) for each in notify if each.startswith(CHANNEL_PREFIX)
    ]
    known = {each.name for each in await channels.listed(sql, session.org_id)} if named else ()
    found = [
        f"{name} notifies the channel {channel}, which does not exist. Its notices wait for up to "
        f"a week, until you run `tickbook channel set {channel}`."
        for channel in named
        if channel not in known
    ]
    if len(named) < len(notify) and not session.settings.smtp_url:
        found.append(
            f"{name} notifies by mail, but no mail server is set. Have the operator set "
            "TICKBOOK_SMTP_URL, or use a channel."
        )
    return found
