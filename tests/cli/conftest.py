import json
import os
import subprocess

import pytest

from tests.support.stack import TICKBOOK


class Cli:
    """The real command, in a folder of its own. No call may end in a traceback."""

    def __init__(self, folder):
        self.folder = folder
        self.command = TICKBOOK
        self.timeout = 90
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("TICKBOOK_")}
        self.env["TICKBOOK_HOME"] = str(folder / "cli-home")

    def __call__(self, *words, status=0, stdin=None, **env):
        done = subprocess.run(
            [*TICKBOOK, *map(str, words)],
            cwd=self.folder,
            env=self.env | env,
            input=stdin or "",
            capture_output=True,
            text=True,
            timeout=self.timeout,
        )
        assert "Traceback" not in done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def refused(self, *words, status=1, **options):
        return self(*words, status=status, **options).stderr

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def aim_at(self, stack):
        self.env |= {"TICKBOOK_URL": stack.url, "TICKBOOK_TOKEN": stack.token}
        return self


@pytest.fixture
def offline(tmp_path):
    return Cli(tmp_path)


@pytest.fixture
def cli(offline, stack):
    return offline.aim_at(stack)
