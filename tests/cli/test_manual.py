"""The manual's examples are commands and files that the command line takes."""

import re
import shlex

import pytest

from tests.support.client import in_seconds
from tests.support.manual import examples
from tickbook.cli.app import build
from tickbook.cli.schedule_file import read_schedule_file

PAGES = [
    "pipelines",
    "projects",
    "deploying",
    "cli",
    "schedules-as-code",
    "migrating",
    "modules",
    "operations",
    "teams",
    "runtimes",
]


@pytest.mark.parametrize("page", PAGES)
def test_each_command_shown_is_understood(page):
    shown = "".join(examples(f"docs/{page}.md", "sh")).replace("\\\n", "")
    commands = re.findall(r"tickbook ([^<>&|\n]+)", shown)

    assert commands
    for command in commands:
        build().parse_args(shlex.split(command, comments=True), exit_on_error=False)


def test_each_file_shown_applies(cli):
    cli.write("jobs/rollup.py", "print('rolled up')")

    for text in examples("docs/schedules-as-code.md", "yaml"):
        planned = cli.json("apply", "-", "--dry-run", stdin=text)["changes"]
        listed = read_schedule_file(text.encode(), cli.folder).schedules
        assert [change["name"] for change in planned] == [each.body["name"] for each in listed]


def test_the_pipeline_shown_applies_without_a_warning(cli):
    for name in ("ingest", "rollup", "report"):
        cli.write(f"jobs/{name}.py", "")
    (text,) = examples("docs/pipelines.md", "yaml")
    text = text.replace("2026-01-01", in_seconds(-10 * 86400)[:10])
    planned = cli.json("apply", "-", "--dry-run", stdin=text)
    assert (len(planned["changes"]), planned["warnings"]) == (3, [])
