"""The examples on the command line's pages are commands and files that it takes."""

import re
import shlex
from pathlib import Path

import pytest

from tickbook.cli.app import build
from tickbook.cli.schedule_file import read_schedules

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["cli.md", "schedules-as-code.md", "migrating.md", "modules.md"])
def test_each_command_shown_is_understood(page):
    commands = re.findall(r"tickbook ([^<>&|\n]+)", "".join(examples(page, "sh")))

    assert commands
    for command in commands:
        build().parse_args(shlex.split(command), exit_on_error=False)


def test_each_file_shown_applies(cli):
    cli.write("jobs/rollup.py", "print('rolled up')")

    for text in examples("schedules-as-code.md", "yaml"):
        planned = cli.json("apply", "-", "--dry-run", stdin=text)["changes"]
        listed = read_schedules(text.encode(), cli.folder)
        assert [change["name"] for change in planned] == [each.body["name"] for each in listed]
