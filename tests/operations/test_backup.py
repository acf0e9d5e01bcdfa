import json
import stat
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.operations.operating import install_feed, tickbook
from tests.support import Stack, release, wait_for
from tests.support.client import A_DAY, SELDOM, Api, moment
from tests.support.servers import frozen
from tests.support.stack import TICKBOOK
from tickbook.cli.passphrase import read_passphrase
from tickbook.home import Home
from tickbook.stack import swap

UNKNOWN = "restored: outcome unknown"
PASSPHRASE = {"TICKBOOK_BACKUP_PASSPHRASE": "correct horse"}
SETTINGS = "max_running = 7\n"


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    """A busy service that is backed up, goes on for a while, and is stopped."""
    folder = tmp_path_factory.mktemp("past")
    marks, gate, file = folder / "marks", folder / "gate", folder / "tickbook.backup"
    mark = f"echo launched >> {marks}\n"
    with closing(Stack(folder, env=PASSPHRASE, toml=SETTINGS)) as stack:
        api = Api(stack.start())
        api.post("/credits/grants", {"amount_micros": 10**9})
        ticking = api.create(mark)
        paused = api.create(mark, **SELDOM, paused=True)
        slow = api.create(f"{mark}until [ -e {gate} ]; do sleep 0.1; done", **SELDOM)
        running = api.run_now(slow)
        unserved = api.run_now(api.create(mark, **SELDOM, region="nowhere"))
        hole = api.create(f"{mark}false")
        failed = api.entries(hole, state="FAILED")[0]
        api.settle(hole)
        api.entries(ticking, state="SUCCEEDED")
        wait_for(lambda: api.run(running)["state"] == "RUNNING")

        with frozen(stack.process.pid):  # So that it starts no other worker yet.
            stack.kill("worker")
            requests = [
                (f"/schedules/{paused}/run-now", A_DAY),
                (f"/schedules/{hole}/rerun", {"entry": failed["id"]}),
                (f"/schedules/{hole}/backfill", {}),
                ("/runs", {"definition": {"uri": api.script(mark)}}),
            ]
            with ThreadPoolExecutor() as pool:
                queued = list(pool.map(lambda r: api.post(*r, expect=202)["id"], requests))
            before = datetime.now(UTC)
            tickbook(stack.env, "backup", file)
            after = datetime.now(UTC)

        gate.touch()
        api.ended(running)
        wait_for(lambda: all(api.get(f"/commands/{c}")["state"] != "QUEUED" for c in queued))
        later = api.create(**SELDOM)
        api.settle(ticking)
        checkpoint = folder / "checkpoint.json"
        checkpoint.write_text(json.dumps(api.get(f"/schedules/{ticking}/checkpoint")))
        while_running = tickbook(stack.env, "restore", file, "--replace", expect=1).stderr
        stack.stop()
        yield SimpleNamespace(**locals())


def held(api, schedule):
    wait_for(lambda: "restored" in [event["type"] for event in api.events(schedule)])
    return api.schedule(schedule)["state"] == "PAUSED"


def test_a_backup_is_private_and_dated_by_its_snapshot(past):
    assert stat.S_IMODE(past.file.stat().st_mode) == 0o600
    with zipfile.ZipFile(past.file) as archive:
        manifest = json.loads(archive.read("tickbook-backup.json"))
    assert past.before < moment(manifest["backed_up_at"]) < past.after
    assert "--overwrite" in tickbook(past.stack.env, "backup", past.file, expect=1).stderr


def test_a_backup_is_encrypted_and_opens_only_with_its_passphrase(past, tmp_path):
    content = past.file.read_bytes()
    secret_key = past.stack.home.secret_key_file.read_bytes().strip()
    assert not any(part in content for part in (secret_key, past.stack.token.encode(), b"PGDMP"))

    unset = past.stack.env | {"TICKBOOK_BACKUP_PASSPHRASE": ""}
    assert "--plain" in tickbook(unset, "backup", tmp_path / "new", expect=1).stderr
    assert not list(tmp_path.iterdir())
    env, file = unset | {"TICKBOOK_HOME": str(tmp_path / "home")}, tmp_path / "passphrase"
    assert "is encrypted" in tickbook(env, "restore", past.file, expect=1).stderr
    file.write_text("wrong horse")
    refused = tickbook(env, "restore", past.file, "--passphrase-file", file, expect=1)
    assert "passphrase does not open" in refused.stderr
    file.write_bytes(b"\xef\xbb\xbfcorrect horse\r\n")
    assert read_passphrase(file, is_new=False) == "correct horse"


def test_a_restore_holds_everything_and_admits_what_it_cannot_know(past, new_stack, tmp_path):
    launches = past.marks.read_text()
    stack = new_stack(start=False, env=PASSPHRASE)
    assert "5 schedules held" in tickbook(stack.env, "restore", past.file).stdout
    assert stack.home.settings_file.read_text() == SETTINGS
    api = Api(stack.start())
    assert stack.token == past.stack.token

    assert all(held(api, each) for each in (past.ticking, past.paused, past.slow, past.hole))
    gap = api.entries(past.ticking, reason=UNKNOWN, kind="gap")[0]
    assert moment(gap["window_start"]) <= past.after <= moment(gap["window_end"])
    assert gap["needs_recovery"]
    for run in (past.running, past.unserved):
        assert {"state": "INTERRUPTED", "reason": UNKNOWN}.items() <= api.ended(run).items()
    assert {api.get(f"/commands/{c}")["refusal"]["code"] for c in past.queued} == {"restored"}
    api.call("GET", f"/schedules/{past.later}", expect=404)
    wait_for(lambda: api.get("/credits")["reserved_micros"] == 0)
    api.ended(api.start("true"))
    assert past.marks.read_text() == launches

    api.resume(past.ticking)
    wait_for(lambda: past.marks.read_text() != launches)
    api.settle(past.ticking)
    api.verified(past.ticking)
    export, key = tmp_path / "receipts.jsonl", tmp_path / "key.pem"
    export.write_bytes(api.export(past.ticking))
    key.write_text(api.get("/receipts/key")["pem"])
    words = ("verify", export, "--key", key)
    tickbook(stack.env, *words)
    forked = tickbook(stack.env, *words, "--against", past.checkpoint, expect=1)
    assert "restores a backup of" in forked.stdout + forked.stderr


def test_a_restore_sets_data_aside_only_when_told_and_it_can_be_had_back(past, tmp_path):
    env, home = past.stack.env, past.stack.home
    assert "already running" in past.while_running
    assert "--replace" in tickbook(env, "restore", past.file, expect=1).stderr
    tickbook(env, "restore", past.file, "--replace")
    (aside,) = home.path.glob("set-aside-*")
    assert not [*home.runner.iterdir(), *(home.path / "temporal").iterdir()]

    # What was set aside is a stopped home, and can be backed up like one.
    tickbook(env | {"TICKBOOK_HOME": str(aside)}, "backup", "--plain", "--out", tmp_path / "later")
    elsewhere = env | {"TICKBOOK_HOME": str(tmp_path / "home"), "TICKBOOK_BACKUP_PASSPHRASE": ""}
    assert "6 schedules held" in tickbook(elsewhere, "restore", tmp_path / "later").stdout


def test_a_killed_restore_leaves_nothing_that_starts(past, new_stack):
    stack = new_stack(start=False, env=PASSPHRASE)
    draft = swap.draft_of(stack.home)
    with subprocess.Popen([*TICKBOOK, "restore", past.file], env=stack.env) as restoring:
        wait_for((draft.path / "postgres/data/postmaster.pid").exists, 60)
        restoring.kill()
    assert Api(stack.start()).all("/schedules") == []
    assert not draft.path.exists()
    stack.stop()
    assert not stack.processes()


@pytest.mark.parametrize("renames", range(5))
def test_a_swap_that_is_cut_short_is_finished_later(tmp_path, monkeypatch, renames):
    home, names = Home(tmp_path), ("postgres", "secret.key")
    draft = swap.draft_of(home)
    draft.create()
    for name in names:
        (home.path / name).write_text("old")
        (draft.path / name).write_text("new")
    aside, rename, allowed = swap.commit(home), Path.rename, iter(range(renames))

    def failing(*paths):
        next(allowed)
        return rename(*paths)

    with monkeypatch.context() as patch, suppress(StopIteration):
        patch.setattr(Path, "rename", failing)
        swap.finish(home)
    swap.finish(home)
    assert [(home.path / name).read_text() for name in names] == ["new", "new"]
    assert [(aside / name).read_text() for name in names] == ["old", "old"]


def flip_a_byte(content, _):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


def another_zip(_, scratch):
    with zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr("notes.txt", "not a backup")
    return scratch.read_bytes()


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (flip_a_byte, "is damaged"),
        (lambda content, _: content[:-200], "is damaged"),
        (another_zip, "is not a Tickbook backup"),
    ],
)
def test_a_damaged_or_foreign_archive_changes_nothing(past, tmp_path, spoil, complaint):
    file, home = tmp_path / "spoiled", tmp_path / "home"
    file.write_bytes(spoil(past.file.read_bytes(), file))
    env = past.stack.env | {"TICKBOOK_HOME": str(home)}
    assert complaint in tickbook(env, "restore", file, expect=1).stderr
    assert [path.name for path in home.iterdir()] == ["up.lock"]


@pytest.mark.slow
def test_a_backup_made_by_the_last_release_restores_whole(new_stack, tmp_path):
    old, file = new_stack(env=release.unpack(tmp_path / "release")), tmp_path / "backup"
    api = Api(old)
    schedule = api.create(**install_feed(api, "feed"))
    api.entries(schedule, state="SUCCEEDED")
    api.settle(schedule)
    run = api.runs(schedule, state="SUCCEEDED")[0]["id"]

    def stored(api):
        path = f"/runs/{run}"
        return api.logs(run), api.get(f"{path}/output"), api.all(f"{path}/items")

    before, receipts = stored(api), api.export(schedule)
    assert "plain" not in api.get("/identities/feed"), "it is the release that runs"
    tickbook(old.env, "backup", file)
    old.stop()

    new = new_stack(start=False)
    tickbook(new.env, "restore", file)
    api = Api(new.start())
    assert held(api, schedule)
    assert (stored(api), new.token) == (before, old.token)
    assert api.export(schedule).startswith(receipts)
    # The handler fails unless it gets the identity's secret.
    assert api.ended(api.run_now(schedule))["state"] == "SUCCEEDED"
    api.verified(schedule)
