"""`tickbook coverage`: whether a range is processed, as an exit status and as a strip."""

import math
import os
import sys
import time
from contextlib import suppress
from datetime import datetime
from itertools import groupby

from tickbook.cli.client import POLL_SECONDS, Client, Unavailable
from tickbook.cli.exits import FAILED, Misused
from tickbook.cli.options import AsJson, End, Schedule, Start
from tickbook.cli.output import Json, note, print_json, say, span, state_in_words, table
from tickbook.core.amounts import counted
from tickbook.core.timing.durations import read_duration

STRIP_WIDTH = 60
_SHOWN_STRETCHES = 10
_LONGEST_POLL_SECONDS = 5
_OUTSIDE = "not in the journal"
# A cell shows the first of these states that occurs in it, so that a short hole is never hidden.
_MARKS = {"hole": "X", "pending": "~", "paused": "=", _OUTSIDE: ".", "covered": "█"}
_COLOURS = {"X": "1;31", "~": "33", "=": "2", "█": "32", ".": "2"}


def coverage(
    schedule: Schedule,
    *,
    start: Start = None,
    end: End = None,
    wait: bool = False,
    timeout: str | None = None,
    ignore_paused: bool = False,
    as_json: AsJson = False,
) -> int:
    """Exit 0 only if every second of a range is processed. The default is the whole journal.

    Parameters
    ----------
    wait
        Wait until it is.
    timeout
        Give up waiting after this long: seconds, or a duration such as 30m.
    ignore_paused
        Count paused time as needing no processing.
    """
    if timeout and not wait:
        raise Misused("--timeout goes with --wait")
    deadline = time.monotonic() + _timeout_seconds(timeout) if wait else 0
    client = Client.connect()
    path = client.schedule_path(schedule)
    start, end = client.bounds(path, start, end)
    query = {"from": start, "to": end, "ignore_paused": ignore_paused}
    found, pause = client.get(f"{path}/coverage", **query), POLL_SECONDS
    while not found["complete"] and (left := deadline - time.monotonic()) > 0:
        with suppress(Unavailable):  # Keep waiting while the service restarts.
            if why := _reason_not_to_wait(client.get(path), found):
                note(f"Waiting cannot help: {why}.")
                break
        time.sleep(min(pause, left))
        pause = min(pause * 1.2, _LONGEST_POLL_SECONDS)
        with suppress(Unavailable):
            found = client.get(f"{path}/coverage", **query)
    if as_json:
        print_json(found)
    else:
        _describe(found, ignore_paused=ignore_paused)
    return 0 if found["complete"] else FAILED


def strip(found: Json, width: int = STRIP_WIDTH) -> str:
    start, end = _seconds(found["from"]), _seconds(found["to"])
    statuses: list[set[str]] = [set() for _ in range(width)]
    for segment in [*found["segments"], *_outside_the_journal(found)]:
        first = (_seconds(segment["start"]) - start) * width // (end - start)
        last = -((start - _seconds(segment["end"])) * width // (end - start))
        for cell in statuses[first:last]:
            cell.add(segment["status"])
    return "".join(next((m for s, m in _MARKS.items() if s in cell), ".") for cell in statuses)


def _outside_the_journal(found: Json) -> list[Json]:
    if not (segments := found["segments"]):
        return []
    ends = [(found["from"], segments[0]["start"]), (segments[-1]["end"], found["to"])]
    return [{"start": start, "end": end, "status": _OUTSIDE} for start, end in ends if start != end]


def stretches(entries: list[Json]) -> list[list[object]]:
    """Make a table's rows, oldest first. Neighbours with the same state and reason share a row."""
    joined: list[Json] = []
    for entry in sorted(entries, key=lambda entry: entry["window_start"]):
        last = joined[-1] if joined else None
        alike = last and state_in_words(last) == state_in_words(entry)
        if last and alike and last["window_end"] == entry["window_start"]:
            last["window_end"] = entry["window_end"]
        else:
            joined.append(dict(entry))
    return [[span(e["window_start"], e["window_end"]), state_in_words(e)] for e in joined]


def _describe(found: Json, *, ignore_paused: bool) -> None:
    if found["from"] == found["to"]:
        return say("Not complete: the journal has nothing in this range yet.")
    marks = strip(found)
    print(_coloured(marks) if sys.stdout.isatty() and not os.environ.get("NO_COLOR") else marks)
    say(found["from"] + found["to"].rjust(STRIP_WIDTH - len(found["from"])))
    say("  ".join(f"{mark} {status}" for status, mark in _MARKS.items() if mark in marks))
    if found["complete"]:
        return say("Complete.")
    holes = counted(found["holes"], "hole")
    say(f"Not complete: processed up to {found['covered_until']}, with {holes} in the range.")
    if found["exact"]:
        rows = stretches(
            [s["entry"] for s in found["segments"] if s["status"] in ("hole", "pending")]
        )
        table(rows[:_SHOWN_STRETCHES], indent="  ")
    if found["holes"]:
        say("`tickbook journal --holes` lists them, and `tickbook backfill` reruns them.")
    if not ignore_paused and any(segment["status"] == "paused" for segment in found["segments"]):
        say("`tickbook backfill --include-paused` runs paused time. --ignore-paused excuses it.")
    if found["segments"] and (begins := found["segments"][0]["start"]) != found["from"]:
        say(f"The journal begins at {begins}. `tickbook backfill --from` runs earlier time.")
    return None


def _reason_not_to_wait(schedule: Json, found: Json) -> str | None:
    begins = schedule["journal_start"]
    if begins and _seconds(found["from"]) < _seconds(begins):
        return f"the journal begins at {begins}"
    ends = schedule["journal_end"]
    if schedule["state"] == "ARCHIVED" and (not ends or _seconds(ends) < _seconds(found["to"])):
        return "the schedule was archived before the range's end"
    return None


def _timeout_seconds(timeout: str | None) -> float:
    if timeout is None:
        return math.inf
    return int(timeout) if timeout.isdecimal() else read_duration(timeout, "--timeout")


def _coloured(marks: str) -> str:
    return "".join(f"\x1b[{_COLOURS[m]}m{''.join(same)}\x1b[0m" for m, same in groupby(marks))


def _seconds(moment: str) -> int:
    return int(datetime.fromisoformat(moment).timestamp())
