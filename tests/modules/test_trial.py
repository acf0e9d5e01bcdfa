"""`module try`, and through it the handler's host and the example module."""

import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from textwrap import dedent

import pytest

from tests.support.manual import ROOT
from tickbook.core.errors import NotFound
from tickbook.demo import deliver_to_sqlite, helpdesk_api
from tickbook.sources.trial import try_command

EXAMPLE = Path(helpdesk_api.__file__).parent / "helpdesk"
TEN = datetime(2026, 1, 1, 10, tzinfo=UTC)


@pytest.fixture
def tried(tmp_path):
    """Tries the example's command with another handler."""

    def run(source, **options):
        (tmp_path / "handlers").mkdir(exist_ok=True)
        (tmp_path / "handlers/handler.py").write_text(dedent(source))
        (tmp_path / "module.json").write_bytes((EXAMPLE / "module.json").read_bytes())
        return try_command(tmp_path, "helpdesk.new_tickets", {"url": ""}, watermark=TEN, **options)

    return run


def test_a_handler_that_ignores_the_position_still_delivers_once(tried):
    first, second = tried("""
        def helpdesk_new_tickets(inputs, context):
            times = {1: "2026-01-01T09:00:00Z", "b": "2026-01-01T11:00:00Z"}
            return {"tickets": [{"id": id, "opened_at": at} for id, at in times.items()]}, None
    """)
    assert first.injected == {"opened_after": "2026-01-01T09:55:00Z", "skip": []}
    assert (len(first.delivered), first.late, first.watermark_after.hour) == (2, 1, 11)
    assert second.injected == {"opened_after": "2026-01-01T10:55:00Z", "skip": [1, "b"]}
    assert (second.delivered, second.suppressed, second.failed) == ([], 2, False)


def test_a_cap_that_ignores_the_ids_stalls(tried):
    first, second = tried("""
        def helpdesk_new_tickets(inputs, context):
            return {"tickets": [{"id": 1, "opened_at": "2026-01-01T11:00Z"}], "truncated": True}
    """)
    assert (first.held_reason, first.failed, len(first.delivered)) == ("truncated", False, 1)
    assert (second.held_reason, second.failed, second.watermark_after) == ("stalled", True, TEN)


@pytest.mark.parametrize(
    ("body", "reason", "says"),
    [
        ("raise OSError('the source is down')", "run_failed", "the source is down"),
        ("context.save('../escape', '')", "run_failed", "outside the workspace"),
        ("return [1]", "unreadable_output", "must return a dict"),
        ("return {}, 'oops'", "unreadable_output", "oops"),
        ("return {'n': float('nan')}", "unreadable_output", "cannot be JSON"),
        ("return {'n': {1}}", "unreadable_output", "type set"),
        ("raise SystemExit", "unreadable_output", "without returning"),
        ("return {'rows': []}", "items_field_missing", "tickets"),
    ],
)
def test_a_faulty_handler_holds_the_position_and_says_why(tried, body, reason, says):
    (run,) = tried(f"def helpdesk_new_tickets(inputs, context): {body}", runs=1)
    assert (run.failed, run.held_reason, run.watermark_after) == (True, reason, TEN)
    assert says in run.detail


def test_a_handler_that_hangs_is_stopped(tried):
    source = "import signal\ndef helpdesk_new_tickets(inputs, context): signal.pause()"
    (run,) = tried(source, runs=1, timeout_seconds=0.2)
    assert run.detail == "the handler was stopped after 0.2 s"


def test_a_handler_gets_its_context_and_its_own_files(tried, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_OWN_SECRET", "x")
    (tmp_path / "handlers").mkdir()
    for name in ("handlers/near.py", "handlers/relative.py", "top.py"):
        (tmp_path / name).touch()
    source = """
        import datetime, decimal, os, uuid
        import near, top
        from . import relative

        async def helpdesk_new_tickets(inputs, context):
            assert context.run_id == context["run_id"] and "MY_OWN_SECRET" not in os.environ
            assert context.window.start < context["window"]["end"]
            saved = context.save("a/b.json", context.connections)
            assert saved == context.workspace / "a/b.json"
            values = [datetime.date(2026, 1, 2), decimal.Decimal("1.10"), uuid.UUID(int=0)]
            return {"tickets": [], "saved": saved.read_text(), "values": values}
    """
    (run,) = tried(source, runs=1, connections={"crm": "key"})
    assert not run.failed, run.log
    assert run.output["saved"] == '{"crm":"key"}'
    assert run.output["values"] == ["2026-01-02", "1.10", "00000000-0000-0000-0000-000000000000"]


def test_an_unknown_command_lists_the_known_ones():
    with pytest.raises(NotFound, match=r"try helpdesk\.new_tickets"):
        try_command(EXAMPLE, "tickets")


def test_the_example_pages_through_a_backlog_and_stores_each_ticket_once(tmp_path):
    with helpdesk_api.serving(clock=lambda: TEN.timestamp() + 60) as url:
        input = {"url": url, "limit": 45}
        runs = try_command(EXAMPLE, "helpdesk.new_tickets", input, watermark=TEN, runs=3)
    # Six minutes hold 74 tickets, of which one is not yet to be seen.
    outcomes = [(len(run.delivered), run.held_reason) for run in runs]
    assert outcomes == [(45, "truncated"), (28, None), (0, None)]

    for run in [*runs[:2], runs[0]]:
        (tmp_path / "items.json").write_text(json.dumps(run.delivered))
        deliver = [sys.executable, deliver_to_sqlite.__file__, tmp_path / "tickets.db"]
        subprocess.run(deliver, env={"TICKBOOK_INPUT_FILE": tmp_path / "items.json"}, check=True)
    with closing(sqlite3.connect(tmp_path / "tickets.db")) as db:
        assert db.execute("SELECT count(*) FROM tickets").fetchone() == (73,)


def test_the_module_in_the_manual_works_as_printed(tmp_path):
    page = (ROOT / "docs/modules.md").read_text()
    for name, content in re.findall(r"`(shop/\S+)`[^`]*```\w+\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    runs = try_command(tmp_path / "shop", "shop.new_orders")
    assert [(len(run.delivered), run.failed) for run in runs] == [(2, False), (0, False)]
