"""`tickbook whoami`, `member`, `key`, `organization` and `credits`."""

from typing import Literal

from cyclopts import App

from tickbook.cli.client import Client, given, segment
from tickbook.cli.options import DEFAULT_LIMIT, AsJson, Limit
from tickbook.cli.output import Columns, Json, listing, note, report
from tickbook.core import amounts

members = App(name="member", help="Add and remove people, and set their roles.")
keys = App(name="key", help="Create and revoke API keys.")
organizations = App(name="organization", help="Create and list organizations.")
credits = App(name="credits", help="Show the balance, or grant credits.")

Role = Literal["owner", "admin", "member"]


def whoami(*, as_json: AsJson = False) -> None:
    """Show who the API takes you for."""
    client = Client.connect()
    me = client.get("/me")
    role = me["role"] + (" and operator" if me["operator"] else "")
    report(me, as_json, f"{me['name']}, {role} in {me['organization']['name']} at {client.url}")


@members.command(name="add", alias="create")
def add_member(name: str, *, role: Role = "member", as_json: AsJson = False) -> None:
    """Add a person, and print their first API key."""
    added = Client.connect().post("/members", {"name": name, "role": role})
    _show_token(added, as_json, f"Added {name} as {role}.")


@members.command(name="list")
def list_members(*, limit: Limit = DEFAULT_LIMIT, as_json: AsJson = False) -> None:
    """List the members."""
    columns = _columns("name", "role", "operator", "disabled", "id", "access_reset_at")
    listing(Client.connect().page("/members", limit), as_json, columns)


@members.command(name="edit")
def edit_member(member: str, *, role: Role, as_json: AsJson = False) -> None:
    """Change a member's role."""
    edited = Client.connect().call("PATCH", f"/members/{segment(member)}", {"role": role})
    report(edited, as_json, f"The role of {edited['name']} is {role}.")


@members.command(name="remove")
def remove_member(member: str, *, as_json: AsJson = False) -> None:
    """Revoke a member's keys. Schedules that run as them fail to start until taken over."""
    removed = Client.connect().call("DELETE", f"/members/{segment(member)}")
    report(removed, as_json, f"Removed {removed['name']}.")


@members.command
def reset_access(member: str, *, as_json: AsJson = False) -> None:
    """Print a new key for a member who lost theirs. Their other keys and own secrets are erased."""
    reset = Client.connect().post(f"/members/{segment(member)}/reset-access")
    _show_token(reset, as_json, f"Revoked the keys of {reset['name']}, and erased their secrets.")


@keys.command(name="create")
def create_key(name: str = "key", *, as_json: AsJson = False) -> None:
    """Print a further API key of your own."""
    created = Client.connect().post("/keys", {"name": name})
    _show_token(created, as_json, f"Created the key {created['id']}.")


@keys.command(name="list")
def list_keys(*, limit: Limit = DEFAULT_LIMIT, as_json: AsJson = False) -> None:
    """List the organization's keys, without their tokens."""
    columns = _columns("id", "name", "member", "created_at", "revoked_at")
    listing(Client.connect().page("/keys", limit), as_json, columns)


@keys.command(name="revoke")
def revoke_key(key: str, *, as_json: AsJson = False) -> None:
    """Revoke a key, by its id."""
    report(Client.connect().call("DELETE", f"/keys/{segment(key)}"), as_json, f"Revoked {key}.")


@organizations.command(name="create")
def create_organization(name: str, *, owner: str = "owner", as_json: AsJson = False) -> None:
    """Create an organization, and print its owner's API key."""
    created = Client.connect().post("/organizations", {"name": name, "owner": owner})
    _show_token(created, as_json, f"Created {name} ({created['id']}).")


@organizations.command(name="list")
def list_organizations(*, limit: Limit = DEFAULT_LIMIT, as_json: AsJson = False) -> None:
    """List your organization, or for the operator all."""
    columns = _columns("name", "id", "created_at")
    listing(Client.connect().page("/organizations", limit), as_json, columns)


@credits.default
def show_credits(*, as_json: AsJson = False) -> None:
    """Show the balance."""
    report(Client.connect().get("/credits"), as_json)


@credits.command
def grant(amount_micros: int, *, organization: str | None = None, as_json: AsJson = False) -> None:
    """Grant credits. From its first grant on, an organization cannot overdraw.

    Parameters
    ----------
    amount_micros
        In micros. A credit is 1,000,000 of them.
    organization
        Its id. The default is your own.
    """
    body = given({"amount_micros": amount_micros, "organization": organization})
    report(Client.connect().post("/credits/grants", body), as_json)


@credits.command
def ledger(*, limit: Limit = DEFAULT_LIMIT, as_json: AsJson = False) -> None:
    """List each grant, reservation and settlement, newest first."""
    columns: Columns = {
        **_columns("at", "kind", "run_id"),
        "credits available": lambda entry: amounts.credits(entry["available_micros"]),
        "credits spent": lambda entry: amounts.credits(entry["spent_micros"]),
    }
    listing(Client.connect().page("/credits/ledger", limit), as_json, columns)


def _columns(*names: str) -> Columns:
    return {name.replace("_", " "): name for name in names}


def _show_token(reply: Json, as_json: bool, news: str) -> None:
    """The token alone is the output, so that `$(...)` captures it."""
    if not as_json:
        note(f"{news} The API key is shown this once:")
    report(reply, as_json, reply["token"])
