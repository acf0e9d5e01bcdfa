"""`tickbook workflow`."""

from typing import Annotated

from cyclopts import App, Parameter

from tickbook.cli.client import Client, given, segment
from tickbook.cli.fields import Inputs, Unset, body_of
from tickbook.cli.options import DEFAULT_LIMIT, AsJson, Limit, PositionChoice, TakeOver, json_object
from tickbook.cli.output import Columns, listing, report
from tickbook.cli.uploads import Uploads

app = App(name="workflow", help="Save definitions, with default inputs, for schedules to share.")

InputSchema = Annotated[str | None, Parameter(help="A JSON Schema for `input`, or @FILE.")]

_COLUMNS: Columns = {
    "name": "name",
    "runs": lambda workflow: workflow["definition"].get("uri") or workflow["definition"]["command"],
    "version": "version",
    "updated": "updated_at",
}


@app.command
def create(
    name: str,
    *,
    inputs: Inputs | None = None,
    input_schema: InputSchema = None,
    position: PositionChoice = None,
    take_over: TakeOver = False,
    as_json: AsJson = False,
) -> None:
    """Save a workflow."""
    client, schema = Client.connect(), json_object(input_schema, "--input-schema")
    body = body_of(inputs) | given({"name": name, "input_schema": schema, "position": position})
    uploads = Uploads(client, "workflows")
    uploads.plan(body)
    with uploads.around_change():
        created = client.post("/workflows", body, take_over=take_over)
    report(created, as_json, f"Created the workflow {name}.")


@app.command(name="list")
def list_(*, limit: Limit = DEFAULT_LIMIT, as_json: AsJson = False) -> None:
    """List the saved workflows."""
    listing(Client.connect().page("/workflows", limit), as_json, _COLUMNS)


@app.command
def show(name: str, *, as_json: AsJson = False) -> None:
    """Show a saved workflow."""
    report(Client.connect().get(_path(name)), as_json)


@app.command
def edit(
    name: str,
    *,
    inputs: Inputs | None = None,
    input_schema: InputSchema = None,
    unset: Unset = None,
    position: PositionChoice = None,
    take_over: TakeOver = False,
    as_json: AsJson = False,
) -> None:
    """Change the fields that are given. That starts an epoch in each schedule that uses it."""
    client = Client.connect()
    current = client.get(_path(name))
    patch = body_of(inputs, current=current, unset=unset)
    patch |= given({"input_schema": json_object(input_schema, "--input-schema")})
    patch |= given({"position": position})
    uploads = Uploads(client, "workflows")
    uploads.plan(patch, current)
    with uploads.around_change(take_over=take_over):
        edited = client.call("PATCH", _path(name), patch, take_over=take_over)
    report(edited, as_json, f"Saved the workflow {name}.")


@app.command
def delete(name: str, *, as_json: AsJson = False) -> None:
    """Delete a saved workflow. Schedules that still use it fail to start."""
    report(Client.connect().call("DELETE", _path(name)), as_json, f"Deleted the workflow {name}.")


def _path(name: str) -> str:
    return f"/workflows/{segment(name)}"
