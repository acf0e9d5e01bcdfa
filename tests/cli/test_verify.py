import codecs

import pytest

from tests.support.client import SELDOM
from tickbook.cli.receipts import write
from tickbook.core.errors import TickbookError


def test_an_export_verifies_offline_with_its_holes_and_not_once_it_is_changed(cli, api):
    schedule = api.create("exit 1")
    api.entries(schedule, state="FAILED")
    api.settle(schedule)
    cli("receipts", "export", schedule, "--out", "all.jsonl")
    cli("receipts", "checkpoint", schedule, "--out", "head.json")
    lines = (cli.folder / "all.jsonl").read_bytes().splitlines()

    assert "--key" in cli.refused("verify", "all.jsonl")
    cli.write("key.pem", cli("receipts", "key").stdout)
    del cli.env["TICKBOOK_URL"]

    cli.write("saved.jsonl", codecs.BOM_UTF8 + b"\r\n\r\n".join(lines))
    found = cli.json("verify", "saved.jsonl", "--against", "head.json")
    assert (found["receipts"], found["covered_seconds"]) == (len(lines), 0)
    holes = api.journal(schedule, needs_recovery=True)
    assert sum(hole["entries"] for hole in found["holes"]) == len(holes)
    strict = cli("verify", "all.jsonl", "--key", "key.pem", "--require-coverage", status=1)
    assert f"Hole     [{holes[0]['window_start']}" in strict.stdout

    cli.write("cut.jsonl", b"\n".join(lines[:-1]))
    assert "cut off" in cli.refused("verify", "cut.jsonl", "--against", "head.json")
    cli.write("dropped.jsonl", b"\n".join([lines[0], *lines[2:]]))
    assert cli.json("verify", "dropped.jsonl", status=1)["fault"].startswith("line 2")


def test_an_empty_journal_is_not_coverage(cli, api):
    cli.write("key.pem", api.get("/receipts/key")["pem"])
    export = api.export(api.create(**SELDOM)).decode()

    refusal = cli.refused("verify", "-", "--key", "key.pem", "--require-coverage", stdin=export)

    assert "the journal is empty" in refusal


def test_an_export_that_breaks_off_leaves_the_earlier_file(tmp_path):
    def breaking():
        yield b"half"
        raise TickbookError("no answer")

    (out := tmp_path / "all.jsonl").write_text("earlier")

    with pytest.raises(TickbookError):
        write(breaking(), out)

    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
