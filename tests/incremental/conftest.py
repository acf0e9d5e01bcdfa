import json

import pytest

from tests.support.client import unique, zipped

HANDLER = """
    import json, pathlib

    def {function}(inputs, context):
        folder = pathlib.Path(inputs["folder"])
        (folder / "given.json").write_text(json.dumps(inputs))
        scope = {{"inputs": inputs, "folder": folder, "json": json}}
        exec((folder / "next.py").read_text(), scope)
        return scope["output"]
"""
DELIVER = """
    test ! -e "$1/refuse" || exit 9
    { cat "$TICKBOOK_INPUT_FILE"; echo; } >> "$1/delivered"
    echo delivered
"""


class Feed:
    """An incremental schedule whose handler returns what the test tells it to.

    Each run is a rerun of the schedule's one tick, so that it writes the position on demand.
    """

    def __init__(self, api, folder, **incremental):
        self.api, self.folder = api, folder
        self.command = f"feed.{unique()}"
        self.install(**incremental)
        self.next("output = {'rows': []}")
        definition = {
            "command": self.command,
            "deliver": {"uri": api.script(DELIVER), "args": [str(folder)]},
        }
        self.id = api.create_due(definition=definition, input={"folder": str(folder)})

    def install(self, params=None, expect=201, **incremental):
        command = {
            "id": self.command,
            "input_schema": {"folder": "string", "since": "string", "skip": "array"},
            "output_schema": {"rows": "array"},
            "schedulable": {},
            "incremental": {
                "since_param": "since",
                "seen_param": "skip",
                "items_field": "rows",
                "cursor_field": "id",
                "watermark_from": "at",
                "initial": "epoch",
            }
            | incremental,
        }
        function = self.command.replace(".", "_").replace("-", "_")
        manifest = {"id": self.command, "version": unique(), "commands": [command]}
        archive = zipped(manifest, HANDLER.format(function=function))
        return self.api.post("/modules", content=archive, params=params, expect=expect)

    def next(self, code):
        (self.folder / "next.py").write_text(code)

    def begin(self, code):
        if not hasattr(self, "entry"):
            self.entry = self.api.entries(self.id, state="SUCCEEDED")[0]
        self.next(code)
        return self.api.rerun(self.id, self.entry)

    def run(self, code):
        return self.api.ended(self.begin(code), 120)

    def returns(self, *rows, **more):
        """Has the handler return these (id, time) rows. Gives the run's incremental block."""
        output = {"rows": [{"id": id, "at": at} for id, at in rows], **more}
        self.last = self.run(f"output = {output!r}")
        return self.last["incremental"]

    def given(self):
        return json.loads((self.folder / "given.json").read_text())

    def delivered(self):
        file = self.folder / "delivered"
        lines = file.read_text().splitlines() if file.exists() else []
        return [item["id"] for line in lines for item in json.loads(line)]

    def position(self):
        position = self.api.get(f"/schedules/{self.id}/position")
        return position["watermark"], position["seen_count"]

    def set_position(self, **fields):
        return self.api.call("PUT", f"/schedules/{self.id}/position", fields)


@pytest.fixture
def new_feed(api, tmp_path):
    return lambda **incremental: Feed(api, tmp_path, **incremental)


@pytest.fixture
def feed(new_feed):
    return new_feed()
