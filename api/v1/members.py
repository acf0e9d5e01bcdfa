"""People: organizations, their members, and members' API keys."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel

from api.models.fields import Body, Name
from api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, page_from_all
from api.session import Authenticated, Session
from tickbook.core.errors import Conflict, Forbidden, NotFound
from tickbook.core.quoting import brief
from tickbook.store import identities
from tickbook.store.database import Connection, Sql, transaction
from tickbook.store.identities import ApiKey, Identity, Role

router = APIRouter(tags=["members"])


class NewMember(Body):
    name: Name
    role: Role = "member"


class RoleChange(Body):
    role: Role


class Member(BaseModel):
    id: str
    name: str
    role: Role
    operator: bool
    disabled: bool
    created_at: datetime
    access_reset_at: datetime | None


class MemberWithToken(Member):
    token: str


class NewKey(Body):
    name: Name = "key"


class Key(BaseModel):
    id: str
    name: str
    member: str
    created_at: datetime
    revoked_at: datetime | None


class KeyWithToken(Key):
    token: str


class NewOrganization(Body):
    name: Name
    owner: Name = "owner"


class Organization(BaseModel):
    id: str
    name: str
    created_at: datetime


class OrganizationWithToken(Organization):
    token: str


class Me(Member):
    organization: Organization


@router.get("/me")
async def get_me(session: Authenticated) -> Me:
    (organization,) = await identities.organizations(session.pool, session.org_id)
    me = await _find_member(session, session.pool, session.caller.id)
    return Me(**vars(me), organization=Organization(**vars(organization)))


@router.post("/members", status_code=201)
async def add_member(session: Authenticated, new: NewMember) -> MemberWithToken:
    """The token is shown this once. Only an owner adds an owner."""
    session.require("owner" if new.role == "owner" else "admin")

    async def add(connection: Connection) -> MemberWithToken:
        member = await identities.create(connection, session.org_id, new.name, new.role)
        _, token = await identities.issue_key(connection, member, "first")
        return MemberWithToken(**vars(member), token=token)

    return await session.write(MemberWithToken, add)


@router.get("/members")
async def list_members(
    session: Authenticated, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[Member]:
    everyone = await identities.of_organization(session.pool, session.org_id)
    people = [row for row in everyone if row.role]
    return page_from_all(people, limit, cursor, lambda row: Member(**vars(row)))


@router.patch("/members/{member}")
async def change_role(session: Authenticated, member: str, change: RoleChange) -> Member:
    session.require("owner" if change.role == "owner" else "admin")
    async with transaction(session.pool) as connection:
        row = await _member_to_change(
            session, connection, member, stays_owner=change.role == "owner"
        )
        await identities.set_role(connection, row.id, change.role)
        return Member(**vars(await _find_member(session, connection, row.id)))


@router.delete("/members/{member}")
async def remove_member(session: Authenticated, member: str) -> Member:
    """Their keys are revoked, and schedules that run as them fail to start until taken over."""
    session.require("admin")
    async with transaction(session.pool) as connection:
        row = await _member_to_change(session, connection, member, stays_owner=False)
        await identities.set_disabled(connection, row.id, True)
        return Member(**vars(await _find_member(session, connection, row.id)))


@router.post("/members/{member}/reset-access")
async def reset_access(session: Authenticated, member: str) -> MemberWithToken:
    """Gives a member who lost their keys a new one, which is shown this once.

    The owner who asks sees that key, so the member's other keys are revoked and their own secrets
    erased. The member's `access_reset_at` and the new key's name show everyone that it happened.
    """
    session.require("owner")

    async def reset(connection: Connection) -> MemberWithToken:
        row = await _member_to_change(session, connection, member, stays_owner=True)
        if row.id == session.caller.id:
            raise Conflict("you still have access; create a further key instead", code="own_access")
        await identities.reset_access(connection, row.id)
        _, token = await identities.issue_key(connection, row, f"reset by {session.caller.name}")
        return MemberWithToken(**vars(await _find_member(session, connection, row.id)), token=token)

    return await session.write(MemberWithToken, reset)


@router.post("/keys", status_code=201)
async def create_key(session: Authenticated, new: NewKey | None = None) -> KeyWithToken:
    """Create another key for yourself. Its token is shown only this once."""

    async def create(connection: Connection) -> KeyWithToken:
        me = await _find_member(session, connection, session.caller.id)
        key, token = await identities.issue_key(connection, me, (new or NewKey()).name)
        return KeyWithToken(**vars(key), member=me.id, token=token)

    return await session.write(KeyWithToken, create)


@router.get("/keys")
async def list_keys(
    session: Authenticated, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[Key]:
    return page_from_all(await identities.keys(session.pool, session.org_id), limit, cursor, _key)


@router.delete("/keys/{key}")
async def revoke_key(session: Authenticated, key: str) -> Key:
    """Anyone may revoke their own key, and an admin another's. An owner's needs an owner."""
    async with transaction(session.pool) as connection:
        await session.lock_settings(connection)
        keys = {row.id: row for row in await identities.keys(connection, session.org_id)}
        if key not in keys:
            raise NotFound(f"no key {brief(key)}")
        holder = keys[key].identity_id
        live = [k.id for k in keys.values() if k.identity_id == holder and not k.revoked_at]
        if holder != session.caller.id:
            _require_rank_over(session, await _find_member(session, connection, holder))
        elif session.caller.role == "owner" and live == [key]:
            raise Conflict("an owner keeps one key; create another first", code="last_key")
        return _key(await identities.revoke_key(connection, key))


@router.post("/organizations", status_code=201)
async def create_organization(
    session: Authenticated, new: NewOrganization
) -> OrganizationWithToken:
    """The token is that of the new organization's owner, and is shown this once."""
    session.require_operator()
    if session.settings.embedded:
        raise Conflict(
            "the embedded Temporal server lets any script read every history, so it serves one "
            "organization; more need an external Temporal",
            code="embedded_stack",
        )

    async def create(connection: Connection) -> OrganizationWithToken:
        organization = await identities.create_organization(connection, new.name)
        owner = await identities.create(connection, organization.id, new.owner, "owner")
        _, token = await identities.issue_key(connection, owner, "first")
        return OrganizationWithToken(**vars(organization), token=token)

    return await session.write(OrganizationWithToken, create)


@router.get("/organizations")
async def list_organizations(
    session: Authenticated, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[Organization]:
    """Your own organization. The operator sees all of them."""
    only = None if session.caller.operator else session.org_id
    rows = await identities.organizations(session.pool, only)
    return page_from_all(rows, limit, cursor, lambda row: Organization(**vars(row)))


async def _find_member(session: Session, sql: Sql, member: str) -> Identity:
    row = await identities.find(sql, session.org_id, member)
    if row is None or row.role is None:
        raise NotFound(f"no member {brief(member)}")
    return row


def _require_rank_over(session: Session, member: Identity) -> None:
    session.require("owner" if member.role == "owner" else "admin")
    if member.operator:
        session.require_operator()


async def _member_to_change(
    session: Session, connection: Connection, member: str, *, stays_owner: bool
) -> Identity:
    await session.lock_settings(connection)
    row = await _find_member(session, connection, member)
    _require_rank_over(session, row)
    if row.role == "owner" and not stays_owner:
        everyone = await identities.of_organization(connection, session.org_id)
        others = [o for o in everyone if o.id != row.id and not o.disabled]
        if not any(other.role == "owner" for other in others):
            raise Conflict("an organization needs an owner", code="last_owner")
        if row.operator:
            raise Forbidden("the service's operator stays an owner")
    return row


def _key(row: ApiKey) -> Key:
    return Key(**vars(row), member=row.identity_id)
