"""Old rows that are not the record are deleted, and those that something needs are kept."""

import asyncio

from tests.support import wait_for
from tests.support.client import SELDOM
from tests.support.servers import sql
from tickbook.maintenance import retention
from tickbook.store.database import create_pool


def prune(url):
    async def once():
        async with await create_pool(url, 1) as pool:
            await retention.prune(pool)

    asyncio.run(once())


def test_pruning_keeps_what_a_schedule_or_an_open_run_still_needs(api, tmp_path):
    url = api.stack.database_url
    waiting = f'until [ -e "{tmp_path}/go" ]; do sleep 0.05; done'
    schedule = api.create(waiting, **SELDOM)
    run = api.run_now(schedule)
    recipe = "SELECT terms::json #>> '{job,recipe_sha256}' FROM schedules WHERE id = $1"
    ((first,),) = sql(url, recipe, schedule)
    api.edit(schedule, definition={"uri": api.script("true")})
    ((second,),) = sql(url, recipe, schedule)
    old, *recent = sql(url, "SELECT id FROM commands WHERE schedule_id = $1 ORDER BY n", schedule)
    sql(url, "UPDATE commands SET at = now() - interval '31 days' WHERE id = $1", old["id"])
    sql(url, "UPDATE recipes SET stored_at = now() - interval '2 days'")
    sql(url, "INSERT INTO runners VALUES ('gone', 'far', 'far', true, now() - interval '2 days')")

    def recipes():
        rows = sql(url, "SELECT sha256 FROM recipes WHERE sha256 = ANY($1)", [first, second])
        return {row[0] for row in rows}

    prune(url)
    assert first != second and recipes() == {first, second}
    api.call("GET", f"/commands/{old['id']}", expect=404)
    assert {api.get(f"/commands/{each['id']}")["state"] for each in recent} == {"DONE"}
    assert not sql(url, "SELECT FROM runners WHERE id = 'gone'")

    (tmp_path / "go").touch()
    wait_for(lambda: not sql(url, "SELECT FROM claims WHERE run_id = $1", run))
    prune(url)
    assert recipes() == {second}
    assert api.ended(api.run_now(schedule))["state"] == "SUCCEEDED"
