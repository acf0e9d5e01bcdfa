"""Every route, as each kind of caller."""

import asyncio
import hashlib
from typing import NamedTuple

import asyncpg
import pytest

from tests.support.client import A_DAY, SELDOM, Api, unique
from tests.support.team import new_organization
from tests.team.samples import module

RANKS = ["member", "admin", "owner", "operator"]
DEFINITION = {"definition": {"uri": "store://job.sh"}}
EMPTY_TAR = bytes(1024)
DIGEST = hashlib.sha256(EMPTY_TAR).hexdigest()
CREATING = (
    "PUT /scripts/{key}",
    "PUT /pools/{name}",
    "PUT /channels/{name}",
    "PUT /blobs/{sha256}",
)


class Rule(NamedTuple):
    least: str
    body: object = None
    """Or a function that gives one."""
    refusal: str | None = None
    """The code that those who are allowed get, where the thing is in no state for the call."""


def named(**fields):
    return lambda: {"name": unique(), **fields}


TABLE = {
    "GET /me": Rule("member"),
    "POST /sign-in-links": Rule("member"),
    "GET /organizations": Rule("member"),
    "POST /organizations": Rule("operator", named()),
    "GET /members": Rule("member"),
    "POST /members": Rule("admin", named()),
    "PATCH /members/{member}": Rule("admin", {"role": "member"}),
    "DELETE /members/{member}": Rule("admin"),
    "POST /members/{member}/reset-access": Rule("owner"),
    "GET /keys": Rule("member"),
    "POST /keys": Rule("member"),
    "DELETE /keys/{key}": Rule("admin"),
    "GET /identities": Rule("member"),
    "POST /identities": Rule("admin", named()),
    "GET /identities/{identity}": Rule("member"),
    "PATCH /identities/{identity}": Rule("admin", {"connections": {"a": "b"}}),
    "DELETE /identities/{identity}": Rule("admin"),
    "GET /credits": Rule("member"),
    "GET /credits/ledger": Rule("member"),
    "POST /credits/grants": Rule("operator", {"amount_micros": 10**12}),
    "GET /runtimes": Rule("member"),
    "GET /workers": Rule("member"),
    "GET /scripts": Rule("member"),
    "PUT /scripts/{key}": Rule("admin", b"true"),
    "GET /scripts/{key}": Rule("member"),
    "DELETE /scripts/{key}": Rule("admin"),
    "GET /modules": Rule("member"),
    "POST /modules": Rule("admin", module("other")),
    "GET /modules/{module}": Rule("member"),
    "DELETE /modules/{module}": Rule("admin", refusal="in_use"),
    "GET /workflows": Rule("member"),
    "POST /workflows": Rule("admin", named(**DEFINITION)),
    "GET /workflows/{name}": Rule("member"),
    "PATCH /workflows/{name}": Rule("admin", {"args": ["a"]}),
    "DELETE /workflows/{name}": Rule("admin"),
    "POST /blobs/missing": Rule("admin", {"sha256": [DIGEST]}),
    "PUT /blobs/{sha256}": Rule("admin", EMPTY_TAR),
    "GET /projects": Rule("member"),
    "GET /projects/{name}": Rule("member"),
    "DELETE /projects/{name}": Rule("admin"),
    "GET /projects/{name}/files": Rule("member"),
    "GET /projects/{name}/bundles": Rule("member"),
    "GET /projects/{name}/bundles/{sha256}": Rule("member"),
    "GET /channels": Rule("member"),
    "PUT /channels/{name}": Rule("admin", {"url": "https://example.invalid/never-called"}),
    "GET /channels/{name}": Rule("member"),
    "POST /channels/{name}/test": Rule("admin"),
    "DELETE /channels/{name}": Rule("admin"),
    "GET /pools": Rule("member"),
    "PUT /pools/{name}": Rule("admin", {"size": 2}),
    "GET /pools/{name}": Rule("member"),
    "DELETE /pools/{name}": Rule("admin"),
    "GET /schedules": Rule("member"),
    "POST /schedules": Rule("admin", named(**DEFINITION, **SELDOM)),
    "POST /schedules/preview": Rule("member", SELDOM),
    "POST /schedules/apply": Rule("admin", {"schedules": []}),
    "GET /schedules/export": Rule("member"),
    "GET /schedules/{schedule}": Rule("member"),
    "PATCH /schedules/{schedule}": Rule("admin", named()),
    "DELETE /schedules/{schedule}": Rule("admin"),
    "POST /schedules/{schedule}/preview": Rule("admin", named()),
    "POST /schedules/{schedule}/pause": Rule("admin"),
    "POST /schedules/{schedule}/resume": Rule("admin"),
    "POST /schedules/{schedule}/run-now": Rule("member", A_DAY),
    "POST /schedules/{schedule}/rerun": Rule("admin", {"entry": "none"}, "not_found"),
    "POST /schedules/{schedule}/backfill": Rule("admin", {"dry_run": True}),
    "GET /schedules/{schedule}/backfill": Rule("member", refusal="not_found"),
    "POST /schedules/{schedule}/backfill/cancel": Rule("admin", refusal="not_found"),
    "GET /schedules/{schedule}/position": Rule("member"),
    "PUT /schedules/{schedule}/position": Rule("admin", {"clear_ids": True}),
    "GET /schedules/{schedule}/journal": Rule("member"),
    "GET /schedules/{schedule}/coverage": Rule("member"),
    "GET /schedules/{schedule}/explain": Rule("member"),
    "GET /schedules/{schedule}/checkpoint": Rule("member"),
    "GET /schedules/{schedule}/receipts": Rule("member"),
    "GET /schedules/{schedule}/receipts/export": Rule("member"),
    "GET /receipts/key": Rule("member"),
    "POST /receipts/key/rotate": Rule("operator"),
    "GET /commands": Rule("member"),
    "GET /commands/{command}": Rule("member"),
    "GET /runs": Rule("member"),
    "POST /runs": Rule("admin", DEFINITION),
    "GET /runs/{run}": Rule("member"),
    "GET /runs/{run}/logs": Rule("member"),
    "GET /runs/{run}/output": Rule("member"),
    "GET /runs/{run}/items": Rule("member"),
    "GET /runs/{run}/receipt": Rule("member"),
    "POST /runs/{run}/cancel": Rule("admin", refusal="run_ended"),
}


async def a_command_of(cluster, schedule):
    """The API gives out a command's id only when no worker answers."""
    async with asyncpg.create_pool(cluster.database_url, min_size=1) as pool:
        return await pool.fetchval("SELECT id FROM commands WHERE schedule_id = $1", schedule)


class Team:
    """An organization with one of everything, and those who may call on it."""

    def __init__(self, cluster):
        self.owner = owner = new_organization(cluster)
        self.callers = {"owner": owner} | {role: owner.member(role) for role in RANKS[:2]}
        self.stranger, self.operator = new_organization(cluster), Api(cluster)
        owner.script("true", key="job.sh")
        owner.post("/modules", content=module("ours"))
        self.schedule = owner.create(definition={"command": "ours.fetch"}, **SELDOM)
        self.run = owner.ended(owner.run_now(self.schedule))["id"]
        self.command = asyncio.run(a_command_of(cluster, self.schedule))

    def thing(self, route):
        """What the route's path names: a new one, unless it can be shared."""
        owner, name = self.owner, unique()
        match route.split("/")[1]:
            case "members" | "identities" as kind:
                return owner.post(f"/{kind}", {"name": name})["id"]
            case "keys":
                return owner.member("member").post("/keys")["id"]
            case "scripts":
                return owner.script("true").removeprefix("store://")
            case "projects":
                owner.call("PUT", f"/blobs/{DIGEST}", content=EMPTY_TAR)
                project = {"name": name, "sha256": DIGEST, "parts": [DIGEST]}
                owner.post("/schedules/apply", {"project": project, "schedules": []})
                return name
            case "channels":
                own_server = {"url": str(owner.http.base_url)}
                return owner.call("PUT", f"/channels/{name}", own_server)["name"]
            case "pools":
                return owner.call("PUT", f"/pools/{name}", {"size": 1})["name"]
            case "workflows":
                return owner.post("/workflows", {"name": name, **DEFINITION})["name"]
            case "schedules" if route.startswith("DELETE") and not self.spare():
                return owner.create(name="spare", **SELDOM)
            case "schedules":
                return self.spare() if route.startswith("DELETE") else self.schedule
            case kind:
                return {"modules": "ours", "runs": self.run, "commands": self.command}[kind]

    def spare(self):
        return next((each["id"] for each in self.owner.all("/schedules", name="spare")), None)

    def ask(self, http, route):
        method, path = route.replace("{sha256}", DIGEST).split()
        if "{" in path:
            path = path[: path.index("{")] + self.thing(route) + path[path.index("}") + 1 :]
        body = TABLE[route].body
        content = {"content": body} if isinstance(body, bytes) else {"json": body}
        return http.request(method, f"/v1{path}", **{"json": body()} if callable(body) else content)


@pytest.fixture(scope="module")
def team(cluster):
    return Team(cluster)


def test_the_table_has_every_route(stack):
    paths = stack.http.get("/openapi.json").json()["paths"]
    assert set(TABLE) == {
        f"{method.upper()} {path.removeprefix('/v1')}"
        for path, methods in paths.items()
        for method in methods
        if path.startswith("/v1/")
    }


@pytest.mark.parametrize("route", TABLE)
def test_a_route_serves_only_those_it_is_for(cluster, team, route):
    rule = TABLE[route]
    with cluster.client(None) as nobody:
        assert team.ask(nobody, route).status_code == 401

    foreign = team.ask(team.stranger.http, route)
    if "{" in route and route not in CREATING:
        assert (foreign.status_code, foreign.json()["detail"][:3]) == (404, "no ")
    elif route.startswith("GET"):
        ours = [team.owner.id, team.schedule, team.run, team.owner.get("/me")["id"], "ours.fetch"]
        assert foreign.is_success
        assert not [word for word in ours if word in foreign.text]

    callers = team.callers | ({"operator": team.operator} if rule.least == "operator" else {})
    for role, caller in callers.items():
        reply = team.ask(caller.http, route)
        allowed = RANKS.index(role) >= RANKS.index(rule.least)
        code = None if reply.is_success else reply.json()["code"]
        assert code == (rule.refusal if allowed else "forbidden"), f"{role}: {reply.text}"
