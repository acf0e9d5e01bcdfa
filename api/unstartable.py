"""Warns of a schedule that can be saved, but whose runs could not start as things stand."""

from api.session import Session
from tickbook.core.recipe import STORE_SCHEME
from tickbook.settings import HOME_REGION
from tickbook.store import catalog, runners
from tickbook.store.database import Sql


async def warnings(session: Session, sql: Sql, schedule: str) -> list[str]:
    saved, found = (await session.schedule(schedule, sql)).saved, []
    for use in saved.uses:
        kind, _, name = use.partition(":")
        if use.startswith(STORE_SCHEME):
            if not await catalog.script(sql, session.org_id, use.removeprefix(STORE_SCHEME)):
                found.append(f"{use} is not in the script store. Runs fail until you upload it.")
        elif kind == "workflow" and not await catalog.workflow(sql, session.org_id, name):
            found.append(f"No saved workflow is called {name}. Runs fail until you save one.")
    region = saved.terms.job.region
    if region not in (HOME_REGION, *(worker.region for worker in await runners.alive(sql))):
        found.append(f"The region {region} has no worker. Runs wait until you start one there.")
    return found
