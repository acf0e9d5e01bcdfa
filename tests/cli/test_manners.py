"""What holds of every command: errors, terminals, pipes, proxies and start-up."""

import os
import pty
import signal
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import pytest

from tests.support.client import SELDOM, Api, unique
from tests.support.servers import frozen
from tickbook.cli.app import build
from tickbook.cli.client import Client
from tickbook.cli.coverage import strip
from tickbook.cli.exits import StillQueued
from tickbook.cli.output import table
from tickbook.stack.network import free_port


def test_every_command_has_help(capsys):
    def visit(app, words):
        root.help_print(words)
        assert "Usage: tickbook" in capsys.readouterr().out
        for name in app:
            if not name.startswith("-"):
                visit(app[name], [*words, name])

    root = build()
    visit(root, [])


def test_with_no_service_the_error_says_how_to_start_one(offline):
    nowhere = {"TICKBOOK_URL": f"http://127.0.0.1:{free_port()}", "TICKBOOK_TOKEN": "x"}

    assert "tickbook up" in offline.refused("schedule", "list")
    assert "tickbook up" in offline.refused("schedule", "list", **nowhere)
    assert "--limit" in offline.refused("schedule", "list", "--limt", "1", status=2)
    assert "nothing.yaml: No such file" in offline.refused("apply", "nothing.yaml")


def test_the_owner_s_token_goes_to_no_other_address(offline, stack):
    home = {"TICKBOOK_HOME": str(stack.home.path)}

    assert offline.json("whoami", **home)["role"] == "owner"
    elsewhere = f"http://127.0.0.1:{free_port()}"
    assert "set TICKBOOK_TOKEN" in offline.refused("whoami", TICKBOOK_URL=elsewhere, **home)


def test_a_listing_imports_nothing_heavy_and_passes_a_proxy_by(cli):
    proxy = {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": "", "NO_PROXY": ""}

    timed = cli("schedule", "list", PYTHONPROFILEIMPORTTIME="1", **proxy).stderr

    loaded = {line.rpartition("|")[2].strip() for line in timed.splitlines()}
    assert "cyclopts" in loaded
    assert not loaded & {"pydantic", "temporalio", "asyncpg", "httpx", "rich", "yaml"}


def test_a_listing_follows_cursors_up_to_its_limit(stack, api, monkeypatch):
    prefix = unique()
    ids = [api.create(name=f"{prefix}-{n}", **SELDOM) for n in range(4)]
    monkeypatch.setattr("tickbook.cli.client._LARGEST_PAGE", 2)

    page = Client(stack.url, stack.token).page("/schedules", 3, search=prefix)

    assert [item["id"] for item in page["items"]] == ids[:0:-1]
    assert page["next_cursor"]


def test_a_queued_command_is_waited_for_and_then_explained(new_stack, monkeypatch):
    stack = new_stack()
    schedule, client = Api(stack).create(**SELDOM), Client(stack.url, stack.token)
    wait_for_answer = client._when_done

    def give_up_once_and_then_wake_the_worker(command):
        with monkeypatch.context() as patch, pytest.raises(StillQueued, match="no need to repeat"):
            patch.setattr("tickbook.cli.client._QUEUED_TIMEOUT_SECONDS", 0)
            wait_for_answer(command)
        second = stack.http.post(f"/v1/schedules/{schedule}/pause").json()
        assert Api(stack).all("/commands", limit=1) == [command, second]
        os.kill(stack.pid("worker"), signal.SIGCONT)
        return wait_for_answer(command)

    monkeypatch.setattr(client, "_when_done", give_up_once_and_then_wake_the_worker)
    monkeypatch.setattr("tickbook.cli.client._QUEUED_TIMEOUT_SECONDS", 60)
    with frozen(stack.pid("worker")):
        assert client.post(f"/schedules/{schedule}/pause")["state"] == "PAUSED"


def test_a_command_is_waited_for_while_it_adds_history(monkeypatch):
    client, holes = Client("http://127.0.0.1", "unused"), iter(range(100))
    queued = {"id": "c", "kind": "create", "schedule_id": "s", "state": "QUEUED", "refusal": None}
    answers = iter([queued] * 3 + [queued | {"state": "DONE"}])
    now = iter(range(0, 1000, 3))

    def get(path):
        return next(answers) if "commands" in path else {"journal_start": 0, "holes": next(holes)}

    monkeypatch.setattr(client, "get", get)
    clock = SimpleNamespace(monotonic=lambda: next(now), sleep=lambda _: None)
    monkeypatch.setattr("tickbook.cli.client.time", clock)

    assert client._when_done(queued)["state"] == "DONE"


@pytest.mark.parametrize(("last", "done"), [("z", True), ("cz", False)])
def test_waiting_for_many_changes_shows_progress_and_ends_at_a_stall(
    monkeypatch, capsys, last, done
):
    client, polls = Client("http://127.0.0.1", "unused"), iter(["bcz", "cz", last])
    monkeypatch.setattr(client, "all", lambda _: [{"schedule_id": each} for each in next(polls)])
    monkeypatch.setattr(client, "get", lambda _: {"journal_start": None, "holes": 0})
    monkeypatch.setattr("tickbook.cli.client._PROGRESS_SECONDS", 0)
    monkeypatch.setattr("tickbook.cli.client._STALLED_TIMEOUT_SECONDS", -1)

    assert client.wait_for_schedules({"a", "b", "c"}) == done
    assert capsys.readouterr().err.splitlines()[-1] == "2 of 3 changes have taken effect."


def test_a_table_shows_markup_and_escapes_as_text_and_stays_aligned(capsys):
    table([["[red]\x1b[2J\n", "a"], ["日本", "b"]])

    assert capsys.readouterr().out == "[red]\\x1b[2J\\n  a\n日本            b\n"


def test_the_strip_never_hides_a_short_hole():
    def at(second):
        return f"2026-01-01T00:00:{second:02}Z"

    parts = [(10, 25, "covered"), (25, 26, "hole"), (26, 40, "covered"), (40, 50, "paused")]
    segments = [{"start": at(a), "end": at(b), "status": status} for a, b, status in parts]

    assert strip({"from": at(0), "to": at(50), "segments": segments}, 5) == ".█X█="
    assert strip({"from": at(5), "to": at(25), "segments": segments[:1]}, 2) == ".█"


def test_a_log_cannot_drive_a_terminal_and_a_pipe_gets_its_bytes(cli, api):
    run = api.ended(api.start(r"printf 'a\033]0;title\007b'"))["id"]
    screen, terminal = pty.openpty()

    subprocess.run([*cli.command, "run", "logs", run], env=cli.env, stdout=terminal, check=True)

    os.close(terminal)
    assert os.read(screen, 100) == rb"a\x1b]0;title\x07b"
    os.close(screen)
    assert cli("run", "logs", run).stdout == "a\x1b]0;title\x07b"


def test_ctrl_c_and_a_closed_pipe_are_quiet(cli, api):
    run = api.start("while echo more; do sleep 0.1; done")
    follow = [*cli.command, "run", "logs", run, "--follow"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": cli.env}
    try:
        with subprocess.Popen(follow, **pipes) as stopped, subprocess.Popen(follow, **pipes) as cut:
            try:
                assert stopped.stdout.readline() == cut.stdout.readline() == b"more\n"
                stopped.send_signal(signal.SIGINT)
                cut.stdout.close()

                assert (stopped.wait(30), stopped.stderr.read()) == (130, b"")
                assert (cut.wait(30), cut.stderr.read()) == (141, b"")
            finally:
                stopped.kill()
                cut.kill()
    finally:
        with suppress(AssertionError):
            api.post(f"/runs/{run}/cancel")
