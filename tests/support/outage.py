"""An outage longer than a test can wait for."""

from dataclasses import replace
from datetime import timedelta

import asyncpg

from tests.support.client import unique
from tickbook.core.commands import Create
from tickbook.store import commands, schedules
from tickbook.store.ids import new_journal_id


async def after_an_outage(api, uri, *, minutes, **fields):
    """An every-minute schedule whose creation was accepted that long ago, and never heard of."""
    like = api.create(definition={"uri": uri}, cron="* * * * *", paused=True, **fields)
    org_id, schedule = api.get("/me")["organization"]["id"], new_journal_id(direct=False)
    connection = await asyncpg.connect(api.stack.database_url)
    try:
        async with connection.transaction():
            saved = (await schedules.find(connection, org_id, like)).saved
            terms = saved.terms.model_copy(update={"name": unique()})
            await schedules.insert(
                connection, org_id, schedule, replace(saved, terms=terms), direct=False
            )
            command = await commands.enqueue(connection, schedule, "owner", Create(terms=terms))
            await connection.execute(
                "UPDATE commands SET at = at - $2::interval, nudge_at = now() WHERE id = $1",
                command.id,
                timedelta(minutes=minutes),
            )
    finally:
        await connection.close()
    return schedule
