"""What a script, or a reader of Temporal, logs or replies, gets to see."""

import base64
import json
import os
import re
import subprocess

from tests.support import wait_for
from tests.support.client import SELDOM, unique
from tests.support.servers import temporal
from tests.team.samples import until
from tickbook.stack import tools

LOOK = """
    import json, os, sys

    def readable(path):
        try:
            return bool(os.listdir(path) if os.path.isdir(path) else open(path, "rb").read(1))
        except OSError:
            return False

    seen = {
        "readable": [path for path in sys.argv[1:] if readable(path)],
        "variables": list(os.environ),
    }
    json.dump(seen, open(os.environ["TICKBOOK_OUTPUT_FILE"], "w"))
"""
SPILL = """
    echo "$AWS_SECRET_ACCESS_KEY"
    cat "$TICKBOOK_CONNECTIONS_FILE" >&2
    cp "$TICKBOOK_CONNECTIONS_FILE" "$TICKBOOK_OUTPUT_FILE"
"""


def test_a_script_sees_no_key_token_database_or_other_run(api, stack, tmp_path):
    other = api.start(f"echo private > note; pwd; {until(tmp_path / 'go')}")
    home, ordinary = stack.home, tmp_path / "ordinary"
    ordinary.write_text("anyone may read this")
    database = next(home.path.rglob("PG_VERSION"))
    socket_folder = next(home.path.rglob("postmaster.pid")).read_text().splitlines()[4]
    private = [
        *(home.secret_key_file, home.owner_token_file, home.client_file, home.servers_file),
        *(database, home.path / "temporal/temporal.db"),
        f"{wait_for(lambda: api.logs(other)).strip()}/note",
        f"/proc/{stack.pid('worker')}/environ",
    ]
    paths = [str(path) for path in (ordinary, *private)]
    assert all(map(os.path.exists, [*paths, socket_folder]))

    run = api.ended(api.start(LOOK, ".py", args=[*paths, socket_folder]))
    (tmp_path / "go").touch()
    seen = api.get(f"/runs/{run['id']}/output")
    assert seen["readable"] == [str(ordinary)]
    own = {name for name in seen["variables"] if name.startswith(("TICKBOOK_", "TEMPORAL_"))}
    assert own == {f"TICKBOOK_{file}_FILE" for file in ("INPUT", "OUTPUT", "CONNECTIONS")}


def test_an_unsigned_signal_changes_nothing(api, stack):
    schedule = api.create(**SELDOM)
    before, workflow = api.events(schedule), f"--workflow-id=schedule/{schedule}"
    for name in ("pause", "archive", "run-now"):
        order = json.dumps({"id": unique(), "actor": "owner", "order": {"kind": name}})
        temporal(stack, "workflow", "signal", workflow, f"--name={name}", f"--input={order}")
    temporal(stack, "workflow", "signal", workflow, "--name=pause")
    # Signals are handled in order, so once this is answered the others have been seen.
    assert api.edit(schedule, name=unique())["state"] == "ACTIVE"
    assert [event["type"] for event in api.events(schedule)[len(before) :]] == ["edited"]


def test_no_secret_is_in_a_history_receipt_log_reply_or_the_database(api, stack):
    key, password = unique("key"), unique("password")
    holdings = {
        "storage": {"access_key_id": unique("id"), "secret_access_key": key},
        "connections": {"warehouse": {"url": f"postgres://etl:{password}@warehouse/db"}},
    }
    identity = api.post("/identities", {"name": unique(), **holdings})
    assert identity["connections"] == ["warehouse"]
    schedule = api.create(SPILL, run_as=identity["id"], **SELDOM)
    run = api.ended(api.run_now(schedule))
    assert api.logs(run["id"]) == '***\n{"warehouse": {"url": "***"}}'

    shown = temporal(stack, "workflow", "show", f"--workflow-id=schedule/{schedule}", "-o", "json")
    history = [base64.b64decode(data) for data in re.findall(r'"data":\s*"([\w+/=]+)"', shown)]
    assert run["id"] in str(history)
    misspelt = {"name": unique(), "storage": {"secret": key, "access_key_id": [key]}}
    dump = [tools.program("pg_dump"), stack.database_url]
    places = {
        "history": (shown, history),
        "receipts": api.events(schedule),
        "service log": (stack.output(), [f.read_bytes() for f in stack.home.path.rglob("*.log")]),
        "replies": (identity, run, api.all("/identities")),
        "a member's output": api.member("member").get(f"/runs/{run['id']}/output"),
        "refusal": api.post("/identities", misspelt, expect=422),
        "database": subprocess.check_output(dump),
    }
    secrets = [key, password, stack.token, stack.home.secret_key_file.read_text().strip()]
    spellings = [*secrets, *(secret.encode().hex() for secret in secrets)]
    assert not [name for name, text in places.items() if any(s in str(text) for s in spellings)]
