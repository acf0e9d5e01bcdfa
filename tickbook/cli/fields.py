"""The fields of schedules, saved workflows and direct runs, as options."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Literal

from cyclopts import Parameter

from tickbook.cli.client import Client, given
from tickbook.cli.exits import Misused
from tickbook.cli.options import day_start, json_object, own_zone
from tickbook.cli.output import Json, note
from tickbook.cli.uploads import script_named
from tickbook.cli.upstreams import read_upstream

Unset = Annotated[
    list[str] | None, Parameter(help="A field to give its default again. May be repeated.")
]

_OF_CALENDAR = {"holidays", "except"}
_OF_DEFINITION = (
    "script",
    "main_class",
    "image",
    "sha256",
    "run",
    "command",
    "deliver",
    "deliver_run",
    "deliver_args",
)


@Parameter(name="*", group="Timing")
@dataclass(kw_only=True)
class Timing:
    cron: str | None = None
    """Five fields in quotes, or a shortcut such as @daily."""
    interval: str | None = None
    """Elapsed time between ticks, such as 90m or 1d."""
    start_at: str | None = None
    """An interval's first tick. With no offset it is read in the time zone."""
    timezone: str | None = None
    """An IANA name. The default is UTC."""
    holidays: str | None = None
    """Leave out the holidays of a country, region or exchange, such as US, DE-BY or NYSE."""
    except_: Annotated[list[str] | None, Parameter(name="--except")] = None
    """A date to leave out. May be repeated."""
    calendar: str | None = None
    """Both of those as a JSON object, or @FILE."""
    clock_change: Literal["calendar", "once"] | None = None
    """With `once`, a clock change neither drops nor doubles a fixed time of day, as in cron."""


@Parameter(name="*", group="What runs")
@dataclass(kw_only=True)
class Inputs:
    script: Annotated[str | None, Parameter(alias="--uri")] = None
    """A local file to upload, or an s3:// or store:// URI."""
    main_class: str | None = None
    """For a .jar."""
    sha256: str | None = None
    """Refuse to start a script with any other content."""
    run: str | None = None
    """A command line, in place of a script, like 'python -m acme.rollup'. No shell runs it."""
    project: str | None = None
    """The deployed project that it belongs to, and in whose files its command line starts."""
    command: str | None = None
    """A module's command, in place of a script."""
    deliver: str | None = None
    """The script, a file or a URI, that gets an incremental command's new items."""
    deliver_run: str | None = None
    """A command line, in place of that script."""
    deliver_args: Annotated[
        list[str] | None, Parameter(name="--deliver-arg", allow_leading_hyphen=True)
    ] = None
    """One argument for the deliver script. May be repeated."""
    args: Annotated[list[str] | None, Parameter(name="--arg", allow_leading_hyphen=True)] = None
    """One argument for the script. May be repeated."""
    input: str | None = None
    """A JSON object, or @FILE."""
    image: str | None = None
    """Under a Kubernetes runtime, the container image in place of the runtime's."""
    runtime: str | None = None
    """One of the operator's profiles."""
    timeout_seconds: int | None = None
    """The default is an hour."""
    dependencies: Annotated[list[str] | None, Parameter(name="--dependency")] = None
    """A PyPI requirement. May be repeated."""


@Parameter(name="*", group="What runs")
@dataclass(kw_only=True)
class Work(Inputs):
    workflow: str | None = None
    """A saved workflow, in place of a script."""
    max_cost_micros: int | None = None
    """Each run's budget."""
    run_as: str | None = None
    """A service identity, or `me`."""
    region: str | None = None
    """Whose workers run it."""


@Parameter(name="*", group="Policies")
@dataclass(kw_only=True)
class Policies:
    windows: Literal["cut", "whole"] | None = None
    """`whole` keeps every window from one tick to the next. By default edits and pauses cut it."""
    cover_from: str | None = None
    """Extend the journal back to this time, like 2026-01-01T00:00:00Z, for `backfill` to run."""
    after: list[str] | None = None
    """Wait until this schedule covers each window, as in `rollup` or
    `rollup,lookback=7d,ignore-paused`. May be repeated."""
    skip_if_running: Annotated[bool | None, Parameter(negative="--no-skip-if-running")] = None
    """Skip a tick while the last run is active, as is the default."""
    catch_up: Literal["latest", "all", "none"] | None = None
    """Which overdue ticks run after an outage. The default is the latest."""
    delay_seconds: int | None = None
    """Start each run this long after its window closes."""
    retries: int | None = None
    """Further attempts after a failure."""
    retry_backoff_seconds: int | None = None
    """The wait before the first retry."""
    auto_recover: Annotated[bool | None, Parameter(negative="--no-auto-recover")] = None
    """Give each hole that has had no attempt one, unasked."""
    pause_after_failures: int | None = None
    """Pause after this many failed runs in a row."""
    pool: str | None = None
    """A pool, which limits how many runs of its schedules are alive at once."""
    deadline_seconds: int | None = None
    """A window that is not covered this long after its tick is late."""
    notify: list[str] | None = None
    """A mail address, or channel:NAME. May be repeated."""


def body_of(
    *groups: Timing | Inputs | Policies | None,
    current: Json | None = None,
    unset: Sequence[str] | None = None,
) -> Json:
    """Build the request's body. An edit sends a whole definition, so it starts from the current."""
    body = given({f.name: getattr(g, f.name) for g in groups if g for f in fields(g)})
    cleared = {name.replace("-", "_") for name in unset or ()}
    if "except_" in body:
        body["except"] = body.pop("except_")
    if both := cleared & body.keys():
        raise Misused(f"{min(both)} is both given and unset")
    if "after" in body:
        body["after"] = list(map(read_upstream, body["after"]))
    if "input" in body:
        body["input"] = json_object(body["input"], "--input")
    if "calendar" in body:
        body["calendar"] = json_object(body["calendar"], "--calendar")
    if named := _OF_CALENDAR & (body.keys() | cleared):
        calendar = body.get("calendar") or (current or {}).get("calendar") or {}
        body["calendar"] = given(calendar | {name: body.pop(name, None) for name in named}) or None
        cleared -= named
    if "cover_from" in body:
        timezone = body.get("timezone") or (current or {}).get("timezone") or "UTC"
        body["cover_from"] = day_start(body["cover_from"], lambda: timezone)
    changes = {name: body.pop(name) for name in _OF_DEFINITION if name in body}
    changes |= dict.fromkeys(cleared.intersection(_OF_DEFINITION))
    if changes:
        body["definition"] = _definition((current or {}).get("definition") or {}, changes)
    return body | dict.fromkeys(cleared.difference(_OF_DEFINITION))


def _definition(before: Json, changes: Json) -> Json:
    definition = dict(before)
    if script := changes.pop("script", None):
        if before.get("sha256") and "sha256" not in changes:
            raise Misused("the script is pinned: give the new one's --sha256, or --unset sha256")
        main_class = before.get("main_class") if script.lower().endswith(".jar") else None
        definition = {"uri": script_named(script), "main_class": main_class}
    elif changes.get("run") or (changes.get("command") and "command" not in before):
        definition = {}
    if changes.get("run"):
        changes["run"] = _words(changes["run"], "--run")
    args = before.get("deliver", {}).get("args", [])
    if deliver := changes.get("deliver"):
        changes["deliver"] = {"uri": script_named(deliver), "args": args}
    if "deliver_run" in changes:
        if deliver:
            raise Misused("give either --deliver or --deliver-run")
        line = changes.pop("deliver_run")
        changes["deliver"] = line and {"run": _words(line, "--deliver-run"), "args": args}
    definition |= {"image": before.get("image")} | changes
    if "deliver_args" in definition:
        args = definition.pop("deliver_args") or []
        definition["deliver"] = (definition.get("deliver") or {}) | {"args": args}
    return given(definition)


def _words(line: str, option: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise Misused(f"{option}: {str(error).lower()}; quote its words as for a shell") from None


class ZoneFiller:
    """Fills in the time zone that a command needs if its first watermark is `today`."""

    def __init__(
        self, client: Client, modules: Sequence[Json] = (), workflows: Sequence[Json] = ()
    ) -> None:
        """The modules and saved workflows are those that will be applied with the schedules."""
        self._client = client
        self._modules = modules
        self._workflows = workflows
        self._needing: list[tuple[str, str]] | None = None

    def fill(self, body: Json, current: Json | None = None) -> None:
        definition = body.get("definition")
        command = definition.get("command") if isinstance(definition, dict) else None
        use = ("command", command) if command else ("workflow", body.get("workflow"))
        if use[1] and not body.get("timezone") and use in self._uses_needing_a_zone():
            body["timezone"] = current["timezone"] if current else own_zone()
            if not current:
                note(f"{body['name']} starts from today in your zone, {body['timezone']}.")

    def _uses_needing_a_zone(self) -> list[tuple[str, str]]:
        if self._needing is None:
            commands = [
                command["id"]
                for module in (*self._client.all("/modules"), *self._modules)
                for command in module["commands"]
                if (command["incremental"] or {}).get("initial") == "today"
            ]
            self._needing = [("command", command) for command in commands] + [
                ("workflow", workflow["name"])
                for workflow in (*self._client.all("/workflows"), *self._workflows)
                if workflow.get("definition", {}).get("command") in commands
            ]
        return self._needing
