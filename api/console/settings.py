"""The viewer's time zone, and the organization's members, keys, identities and credits."""

from contextlib import suppress

from fastapi import Response

from api.console.gate import Admin, Member, Posted, console_router
from api.console.spec_form import read_json
from api.console.visit import Done
from api.console.wording import read_credits
from api.v1 import channels, credits, identities, members
from tickbook.core.amounts import credits as in_credits
from tickbook.core.errors import Invalid
from tickbook.core.timing import zones
from tickbook.store import viewers

router = console_router()

EVERYTHING = 10**6
_SHOWN_ONCE = "Copy it now: it is shown only this once."
_STORAGE_KEYS = ("access_key_id", "secret_access_key", "session_token")


@router.get("/settings")
async def show_settings(visit: Member) -> Response:
    session = visit.session
    people = (await members.list_members(session, EVERYTHING)).items[::-1]
    keys = (await members.list_keys(session, EVERYTHING)).items[::-1]
    return visit.page(
        "settings",
        zones=zones.zone_names(),
        members={person.id: person for person in people if not person.disabled},
        keys=[key for key in keys if not key.revoked_at],
        identities=(await identities.list_identities(session, EVERYTHING)).items[::-1],
        channels=(await channels.list_channels(session, EVERYTHING)).items,
        balance=await credits.get_credits(session),
    )


@router.post("/settings/zone")
async def choose_zone(visit: Member, form: Posted) -> Done:
    name = zones.zone(form["timezone"]).key
    await viewers.set_zone(visit.session.pool, visit.session.caller.id, name)
    return Done(notice=f"Times are now shown and typed in {name}.", location="/settings")


@router.post("/settings/members")
async def add_member(visit: Admin, form: Posted) -> Done:
    new = members.NewMember.model_validate({"name": form["name"], "role": form["role"]})
    added = await members.add_member(visit.session, new)
    return Done(notice=f"{added.name} signs in with this key. {_SHOWN_ONCE}", secret=added.token)


@router.post("/settings/members/{member}/role")
async def change_role(visit: Admin, member: str, form: Posted) -> Done:
    change = members.RoleChange.model_validate({"role": form["role"]})
    changed = await members.change_role(visit.session, member, change)
    return Done(notice=f"{changed.name} now has the role {changed.role}.")


@router.post("/settings/members/{member}/remove")
async def remove_member(visit: Admin, member: str) -> Done:
    return Done(notice=f"Removed {(await members.remove_member(visit.session, member)).name}.")


@router.post("/settings/members/{member}/reset-access")
async def reset_access(visit: Admin, member: str) -> Done:
    reset = await members.reset_access(visit.session, member)
    return Done(notice=f"{reset.name} signs in with this key. {_SHOWN_ONCE}", secret=reset.token)


@router.post("/settings/keys")
async def create_key(visit: Member, form: Posted) -> Done:
    key = await members.create_key(visit.session, members.NewKey(name=form["name"]))
    return Done(notice=f"Your new key. {_SHOWN_ONCE}", secret=key.token)


@router.post("/settings/keys/{key}/revoke")
async def revoke_key(visit: Member, key: str) -> Done:
    return Done(notice=f"Revoked {(await members.revoke_key(visit.session, key)).name}.")


@router.post("/settings/identities")
async def create_identity(visit: Admin, form: Posted) -> Done:
    made = await identities.create_identity(
        visit.session, identities.NewIdentity(name=form["name"])
    )
    return Done(notice=f"Added {made.name}.", location=f"/settings/identities/{made.id}")


@router.get("/settings/identities/{identity}")
async def show_identity(visit: Admin, identity: str) -> Response:
    return visit.page("identity", identity=await identities.get_identity(visit.session, identity))


@router.post("/settings/identities/{identity}/storage")
async def save_storage(visit: Admin, identity: str, form: Posted) -> Done:
    """Save only what the viewer changed, so that stored keys and others' changes stay."""
    changed = [name for name in ("endpoint", "region") if form[name] != form[f"shown.{name}"]]
    if form["access_key_id"] or form["secret_access_key"]:
        changed += _STORAGE_KEYS
    elif form["session_token"]:
        changed.append("session_token")
    changes = {name: form.optional(name) for name in changed}
    await identities.change_storage(visit.session, identity, changes)
    return Done(notice="The storage settings are saved." if changes else "Nothing was changed.")


@router.post("/settings/identities/{identity}/storage/remove-keys")
async def remove_storage_keys(visit: Admin, identity: str) -> Done:
    await identities.change_storage(visit.session, identity, dict.fromkeys(_STORAGE_KEYS))
    return Done(notice="The storage keys are removed.")


@router.post("/settings/identities/{identity}/connections")
async def set_connection(visit: Admin, identity: str, form: Posted) -> Done:
    if not form["value"]:
        raise Invalid("cannot be blank", field="value")
    value = _object_or_text(form.verbatim("value"))
    patch = identities.IdentityEdit(connections={form["name"]: value})
    await identities.edit_identity(visit.session, identity, patch)
    kind = "text" if isinstance(value, str) else "a JSON object"
    return Done(notice=f"The connection is saved as {kind}.")


@router.post("/settings/identities/{identity}/connections/remove")
async def remove_connection(visit: Admin, identity: str, form: Posted) -> Done:
    patch = identities.IdentityEdit(connections={form.verbatim("name"): None})
    await identities.edit_identity(visit.session, identity, patch)
    return Done(notice="The connection is removed.")


@router.post("/settings/identities/{identity}/env")
async def set_variable(visit: Admin, identity: str, form: Posted) -> Done:
    patch = identities.IdentityEdit(env={form["variable"]: form.verbatim("env")})
    await identities.edit_identity(visit.session, identity, patch)
    return Done(notice="The variable is saved.")


@router.post("/settings/identities/{identity}/env/remove")
async def remove_variable(visit: Admin, identity: str, form: Posted) -> Done:
    patch = identities.IdentityEdit(env={form["name"]: None})
    await identities.edit_identity(visit.session, identity, patch)
    return Done(notice="The variable is removed.")


@router.post("/settings/identities/{identity}/plain")
async def save_plain_keys(visit: Admin, identity: str, form: Posted) -> Done:
    if form["plain"] == form["shown.plain"]:
        return Done(notice="Nothing was changed.")
    keys = [line.strip() for line in form["plain"].split("\n") if line.strip()]
    await identities.edit_identity(visit.session, identity, identities.IdentityEdit(plain=keys))
    return Done(notice="The plain keys are saved.")


@router.post("/settings/identities/{identity}/switch")
async def switch_identity(visit: Admin, identity: str, form: Posted) -> Done:
    patch = identities.IdentityEdit(disabled=form["to"] == "disabled")
    edited = await identities.edit_identity(visit.session, identity, patch)
    return Done(notice=f"{edited.name} is {'disabled' if edited.disabled else 'enabled'}.")


@router.post("/settings/credits")
async def grant_credits(visit: Admin, form: Posted) -> Done:
    micros = read_credits(form["amount_micros"], "amount_micros")
    await credits.grant_credits(visit.session, credits.Grant(amount_micros=micros))
    return Done(notice=f"Granted {in_credits(micros)} credits.")


def _object_or_text(pasted: str) -> object:
    with suppress(Invalid):
        if isinstance(value := read_json(pasted, "value"), dict):
            return value
    return pasted
