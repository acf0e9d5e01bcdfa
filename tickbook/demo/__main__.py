"""The child of `tickbook up --demo`: it serves the helpdesk, and on a first start gives a tour."""

import json
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp
from threading import Event

from tickbook.cli.exits import exit_after
from tickbook.cli.greeting import command_line, greet
from tickbook.cli.output import note, say
from tickbook.core.errors import TickbookError
from tickbook.demo import helpdesk_api
from tickbook.demo.tour import Tour
from tickbook.home import Home, write_private


def main() -> None:
    memory = Home.locate().path / "demo.json"
    known = json.loads(memory.read_bytes()) if memory.exists() else {}
    # Scripts cannot see the home, so what they write goes elsewhere.
    folder = Path(known.get("folder", ""))
    if "folder" not in known or not folder.is_dir():
        folder = Path(mkdtemp(prefix="tickbook-demo-"))
    backdated: list[int] = []
    with ExitStack() as serving:
        try:
            url = serving.enter_context(
                helpdesk_api.serving(known.get("port", 0), backdated=backdated)
            )
        except OSError:  # The port that it used last time is taken.
            url = serving.enter_context(helpdesk_api.serving(backdated=backdated))
        places = {"folder": str(folder), "port": int(url.rpartition(":")[2])}
        try:
            greet()
            if not known.get("toured"):
                write_private(memory, json.dumps(places))
                Tour(folder, url).give(backdated.append)
            elif not places.items() <= known.items():
                Tour(folder, url).move()
            write_private(memory, json.dumps(places | {"toured": True}))
        except TickbookError as error:  # The schedules still need the helpdesk.
            note(f"tickbook: {error}")
        say(
            f"The demo keeps running, and writes its databases in {folder}. In another terminal:",
            f"  {command_line('schedule', 'list')}",
            f"  {command_line('console')}",
            "Stop it with Ctrl-C, and start it again a little later to see what it missed.",
        )
        Event().wait()


exit_after(main)
