"""`tickbook explain`: why a window is or is not covered, followed back through its inputs."""

from collections.abc import Iterator

from tickbook.cli.client import Client
from tickbook.cli.options import AsJson, Schedule
from tickbook.cli.output import Json, report, span, state_in_words, window
from tickbook.core.amounts import counted

_INDENT = "  "
_DIGEST_CHARACTERS = 12


def explain(schedule: Schedule, time: str | None = None, *, as_json: AsJson = False) -> None:
    """Say why a window is or is not covered: its attempts, their code, and each input's too.

    Parameters
    ----------
    time
        Any time inside the window, like 2026-01-31T09:00:00Z. The default is the latest.
    """
    client = Client.connect()
    path = client.schedule_path(schedule)
    (time,) = client.bounds(path, time)
    found = client.get(f"{path}/explain", at=time)
    report(found, as_json, *_lines(found, ""))


def _lines(part: Json, lead: str) -> Iterator[str]:
    verdict = "is covered" if part["covered"] else "is not covered"
    yield f"{lead}{part['schedule_name']} {span(part['from'], part['to'])} {verdict}"
    for line in _details(part):
        yield _INDENT + line


def _details(part: Json) -> Iterator[str]:
    begins, ends = part["journal_start"], part["journal_end"]
    if begins and part["from"] < begins:
        by_position = part["covered_until"] > part["from"]
        before = " Its first complete fetch covers the time before." if by_position else ""
        yield f"Its journal begins at {begins}.{before}"
    for entry in part["entries"]:
        whole = window(entry) == span(part["from"], part["to"])
        yield state_in_words(entry) if whole else f"{window(entry)} {state_in_words(entry)}"
        yield from (_INDENT + line for line in _attempts(entry))
    if more := part["entry_count"] - len(part["entries"]):
        yield f"and {counted(more, 'other entry', 'other entries')}"
    for run in part["late_runs"]:
        yield f"Late items for this time came at {run['ended_at'][:19]}Z, with {run['id']}."
    if not (part["covered"] or (ends and part["to"] <= ends)):
        yield f"No window has ended since {ends}." if ends else "No window has ended yet."
    for upstream in part["inputs"]:
        yield from _lines(upstream, "Its input ")
    if left_out := part["inputs_left_out"]:
        yield f"Left out: {counted(left_out, 'input')}, shown above or past the limit on length."


def _attempts(entry: Json) -> Iterator[str]:
    if earlier := len(entry["attempts"]) - len(entry["runs"]):
        yield counted(earlier, "earlier attempt")
    for run in entry["runs"]:
        parts = [f"attempt {run['attempt']} ({run['cause']}) {run['id']} {run['state']}"]
        if run["ended_at"]:
            parts[0] += f" at {run['ended_at'][:19]}Z"
        if code := run["project_sha256"] or run["script_sha256"]:
            parts.append(f"code {code[:_DIGEST_CHARACTERS]}")
        if run["forced"]:
            parts.append("forced")
        yield ", ".join(parts) + (f": {run['reason']}" if run["reason"] else "")
