"""Puts the routes together."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from api import agents, health, problems
from api.console import gate, links, routes
from api.guard import Guard
from api.models.replies import CommandStatus
from api.session import Backend
from api.v1 import (
    apply,
    backfills,
    blobs,
    channels,
    commands,
    credits,
    explain,
    identities,
    journal,
    members,
    modules,
    pools,
    projects,
    receipts,
    recovery,
    runs,
    schedules,
    scripts,
    workflows,
)

# `apply` comes first, or /schedules/export would be read as a schedule's name.
_V1 = (apply, schedules, commands, journal, recovery, runs, receipts, scripts, modules, workflows)
_PIPELINES = (backfills, explain)
_PROJECTS = (projects, blobs)
_TEAM = (members, identities, credits, channels, pools, links)
_ANY_ROUTE: dict[int | str, dict[str, Any]] = {
    202: {"model": CommandStatus, "description": "A command is stored, but not yet answered"},
    "4XX": {"model": problems.Problem, "description": "An RFC 9457 problem"},
}


def create_app(backend: Backend) -> FastAPI:
    # The stock documentation pages load their scripts from other hosts.
    app = FastAPI(title="Tickbook", version=version("tickbook"), docs_url=None, redoc_url=None)
    app.state.backend = backend
    app.add_middleware(Guard)
    problems.install(app)
    app.add_exception_handler(404, gate.no_such_address)
    app.include_router(health.router)
    app.include_router(agents.router)
    for part in (*_V1, *_PIPELINES, *_PROJECTS, *_TEAM):
        app.include_router(part.router, prefix="/v1", responses=_ANY_ROUTE)
    for router in routes.ROUTERS:
        app.include_router(router)
    return app
