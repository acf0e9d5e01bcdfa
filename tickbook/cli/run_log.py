"""Prints a run's log as it is written, and waits for the run's end."""

import codecs
import re
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TextIO

from tickbook.cli.client import POLL_SECONDS, Client, Unavailable
from tickbook.cli.exits import FAILED
from tickbook.cli.output import Json, note, printable, report, window

_RECONNECT_SECONDS = 60
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def report_start(client: Client, run: Json, wait: bool, as_json: bool) -> int:
    started = f"Started {run['id']}" + (f" over {window(run)}." if run["window_start"] else ".")
    if not wait:
        report(run, as_json, started if _is_open(run) else outcome(run))
        return 0 if _is_open(run) or run["state"] == "SUCCEEDED" else FAILED
    note(started)
    run = follow(client, run["id"], sys.stderr if as_json else sys.stdout)
    report(run, as_json, outcome(run))
    return 0 if run["state"] == "SUCCEEDED" else FAILED


def outcome(run: Json) -> str:
    return f"{run['id']} {run['state']}" + (f": {run['reason']}" if run["reason"] else "")


def follow(client: Client, run_id: str, out: TextIO) -> Json:
    """Copy the log, even across a restart of the service, and return the run when it has ended."""
    path, ended = f"/runs/{run_id}", {}

    def chunks() -> Iterator[bytes]:
        offset, lost_at = 0, None
        while True:
            try:
                run, lost_at = client.get(path), None
                for chunk in client.stream(f"{path}/logs", offset=offset, follow=_is_open(run)):
                    offset += len(chunk)
                    yield chunk
                if not _is_open(run):
                    return ended.update(run)
                time.sleep(POLL_SECONDS / 5)
            except Unavailable:
                lost_at = lost_at or time.monotonic()
                if time.monotonic() - lost_at > _RECONNECT_SECONDS:
                    raise
                time.sleep(POLL_SECONDS)

    copy(chunks(), out)
    return ended


def copy(chunks: Iterable[bytes], out: TextIO) -> None:
    """Write exact bytes to a pipe or a file. For a terminal, escape the control characters."""
    if out.isatty():
        for text in codecs.iterdecode(chunks, "utf-8", "replace"):
            out.write(_CONTROLS.sub(lambda found: printable(found[0]), text))
            out.flush()
    else:
        for chunk in chunks:
            out.buffer.write(chunk)
            out.buffer.flush()


def _is_open(run: Json) -> bool:
    return run["state"] in ("PENDING", "RUNNING")
