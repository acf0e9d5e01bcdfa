"""The commands' names. A command's module is imported only when it is called."""

import sys
from collections.abc import Iterator

from cyclopts import App, CycloptsError, Group, Parameter

from tickbook.cli.exits import Misused

ON_A_SCHEDULE = {
    "preview": "schedules:preview",
    "journal": "journal:journal",
    "coverage": "coverage:coverage",
    "run-now": "recovery:run_now",
    "rerun": "recovery:rerun",
    "backfill": "backfill:backfill",
    "explain": "explain:explain",
    "position": "journal:position",
}
"""These are offered both at the top level and under `schedule`."""

_COMMANDS = {
    "Service": {
        "up": "service:up",
        "console": "service:console",
        "worker": "service:worker",
        "serve": "service:serve",
    },
    "Schedules": {
        "schedule": "schedules:app",
        **ON_A_SCHEDULE,
        "run": "runs:app",
        "pool": "pools:app",
        "channel": "channels:app",
    },
    "Schedules as code": {
        "apply": "as_code:apply",
        "try": "trying:try_",
        "project": "projects:app",
        "export": "as_code:export",
        "import": "as_code:importers",
    },
    "What runs": {"script": "scripts:app", "module": "modules:app", "workflow": "workflows:app"},
    "Proof": {"receipts": "receipts:app", "verify": "verify:verify"},
    "Team": {
        "whoami": "team:whoami",
        "member": "team:members",
        "key": "team:keys",
        "identity": "identities:app",
        "credits": "team:credits",
        "organization": "team:organizations",
    },
    "Upkeep": {
        "doctor": "admin:doctor",
        "backup": "admin:backup",
        "restore": "admin:restore",
        "rebuild": "admin:rebuild",
        "owner-token": "admin:owner_token",
        "reset-database-password": "admin:reset_database_password",
    },
}


def register(app: App, commands: dict[str, str], group: Group | None = None) -> None:
    for place, (name, target) in enumerate(commands.items()):
        app.command(f"tickbook.cli.{target}", name=name, group=group, sort_key=place)


def build() -> App:
    app = App(
        name="tickbook",
        help="Run scripts on a schedule, and prove what they covered.",
        version=_version,
        default_parameter=Parameter(negative=(), json_list=False, json_dict=False),
        result_action="return_value",
    )
    for title, commands in _COMMANDS.items():
        register(app, commands, Group.create_ordered(title))
    return app


def dispatch() -> int | None:
    app, words = build(), list(_with_arguments_attached(sys.argv[1:]))
    if words[:1] in ([], ["-h"], ["--help"]):
        app.resolved_commands()  # The list of commands shows their docstrings.
    try:
        status: int | None = app(words, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        error.verbose = False
        command = " ".join(["tickbook", *(error.command_chain or ())])
        raise Misused(f"{error}\nSee `{command} --help`.") from None
    return status


def _with_arguments_attached(typed: list[str]) -> Iterator[str]:
    """Write `--arg -h` as `--arg=-h`, since the parser would otherwise show the help."""
    words = iter(typed)
    for word in words:
        value = next(words, None) if word in ("--arg", "--deliver-arg") else None
        if value is None:
            yield word
        else:
            yield from [f"{word}={value}"] if value.startswith("-") else [word, value]


def _version() -> str:
    from importlib.metadata import version

    return version("tickbook")
