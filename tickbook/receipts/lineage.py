"""Checks, across the journals of an export, that covered windows still stand on their inputs."""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from math import ceil, floor
from typing import NamedTuple

from tickbook.core import events as e
from tickbook.core.audit import Audit, Inconsistent
from tickbook.core.runs import Attempt, UpstreamHead
from tickbook.core.spans import difference, union
from tickbook.core.upstream import changed_time
from tickbook.core.values import ALL_TIME, Window

_DIGEST_BYTES = 32


class StaleWindow(NamedTuple):
    window: Window
    upstream_id: str


class Lineage:
    """What one journal relied on, and what it did that concerns the journals that rely on it."""

    def __init__(self, audit: Audit) -> None:
        self.audit = audit
        self.named_ids: set[str] = set()
        """Every schedule that has been in its `after`."""
        self.heads: set[UpstreamHead] = set()
        self.last_runs: dict[Window, Attempt] = {}
        """By entry, its last attempt, if that had inputs."""
        self._changes = array("q")
        """A sequence number, a start and an end for each, packed since there may be millions."""
        self._digests = bytearray()

    @property
    def receipts(self) -> int:
        return len(self._digests) // _DIGEST_BYTES

    @property
    def upstream_ids(self) -> set[str]:
        return {each.schedule_id for each in self.heads}

    def take(self, seq: int, digest: str, event: e.Event) -> None:
        """Call this before the audit takes the event."""
        self._digests += bytes.fromhex(digest)
        for window in (*changed_time(event), *self._mended(event)):
            bounds = (floor(window.start.timestamp()), ceil(window.end.timestamp()))
            self._changes.extend((seq, *bounds))
        if isinstance(event, e.Settled):
            self.named_ids.update(edge.schedule_id for edge in event.terms.after)
        elif isinstance(event, e.AttemptOpened):
            self.heads.update(event.run.upstream)
        elif self.heads and isinstance(event, e.AttemptEnded) and not event.leaves_entry_alone:
            run = event.run
            for entry in self.audit.journal.entries(run.entry_window) if run.entry_window else ():
                self.last_runs.pop(entry.window, None)
                if run.upstream:
                    self.last_runs[entry.window] = run

    def check_head(self, head: UpstreamHead) -> None:
        """Another journal's attempt says that it relied on this one as it was at `head`."""
        if head.seq > self.receipts:
            found = f"ends at receipt {self.receipts}, and a run relied on receipt {head.seq}"
            raise Inconsistent(f"the journal of {head.schedule_id} is too old: it {found}")
        end = head.seq * _DIGEST_BYTES
        if self._digests[end - _DIGEST_BYTES : end].hex() != head.sha256:
            found = f"its receipt {head.seq} is not the one that a run relied on"
            raise Inconsistent(f"the journal of {head.schedule_id} is another one: {found}")

    def changes(self, after: int, until: int) -> Iterator[Window]:
        """The time that the receipts after one sequence number, up to another, have changed."""
        places = range(0, len(self._changes), 3)
        first, last = (
            bisect_right(places, n, key=self._changes.__getitem__) for n in (after, until)
        )
        for at in places[first:last]:
            start, end = (datetime.fromtimestamp(t, UTC) for t in self._changes[at + 1 : at + 3])
            yield Window(start=start, end=end)

    def covered_runs(self) -> Iterator[tuple[Window, Attempt]]:
        for entry in (
            self.audit.journal.entries(where={"status": "covered"}) if self.last_runs else ()
        ):
            if run := self.last_runs.get(entry.window):
                yield entry.window, run

    def _mended(self, event: e.Event) -> list[Window]:
        """The time outside its own window that an incremental run is the first to cover."""
        state = self.audit.state
        if not (state and isinstance(event, e.AttemptEnded) and event.incremental):
            return []
        holes = self.audit.journal.entries(event.mends, {"status": "hole"}) if event.mends else ()
        end = state.fetched_from or state.journal_start or state.cursor
        earlier = Window(start=event.incremental.watermark_before, end=end)
        return union([earlier, *(hole.window for hole in holes)])


def find_stale(journals: Mapping[str, Lineage]) -> dict[str, list[StaleWindow]]:
    """By journal, the entries that it calls covered although their inputs do not bear that out.

    An input that is covered now, and has not changed since the head that a run names, was covered
    at that head. So the run came after it, and used what it still holds.
    """
    stale = {name: dict(_with_changed_input(each, journals)) for name, each in journals.items()}
    while True:
        covered = {
            (name, ignoring): difference(_covered(journal.audit, ignoring), stale[name])
            for name, journal in journals.items()
            for ignoring in (False, True)
        }
        lacking = [
            (name, window, each.schedule_id)
            for name, journal in journals.items()
            for window, run in journal.covered_runs()
            if window not in stale[name] and not run.forced
            for each in run.upstream
            if not _within(each.needed_for(window), covered[each.schedule_id, each.ignore_paused])
        ]
        if not lacking:
            return {name: _joined(windows) for name, windows in stale.items()}
        for name, window, upstream_id in lacking:
            stale[name].setdefault(window, upstream_id)


def _with_changed_input(
    journal: Lineage, journals: Mapping[str, Lineage]
) -> Iterator[tuple[Window, str]]:
    """Goes back through each upstream's receipts, gathering the time that has changed since."""
    needs = defaultdict[str, list[tuple[UpstreamHead, Window]]](list)
    for window, run in journal.covered_runs():
        for each in run.upstream:
            needs[each.schedule_id].append((each, window))
    for upstream_id, relying in needs.items():
        upstream, changed = journals[upstream_id], list[Window]()
        until = upstream.receipts
        for head, window in sorted(relying, key=lambda need: -need[0].seq):
            for added in upstream.changes(head.seq, until):
                near = _near(added, changed)
                changed[near] = union([added, *changed[near]])
            until, needed = head.seq, head.needed_for(window)
            if any(each.overlaps(needed) for each in changed[_near(needed, changed)]):
                yield window, upstream_id


def _covered(audit: Audit, ignore_paused: bool) -> list[Window]:
    # A pause that the journal does not end has lasted for as long as any other journal speaks.
    return audit.covered(ignore_paused=ignore_paused, now=ALL_TIME.end)


def _near(window: Window, spans: list[Window]) -> slice:
    """The spans that overlap or meet the window."""
    first = bisect_left(spans, window.start, key=lambda span: span.end)
    return slice(first, bisect_right(spans, window.end, first, key=lambda span: span.start))


def _within(window: Window, spans: list[Window]) -> bool:
    return any(s.start <= window.start and window.end <= s.end for s in spans[_near(window, spans)])


def _joined(stale: Mapping[Window, str]) -> list[StaleWindow]:
    joined = (
        StaleWindow(span, upstream_id)
        for upstream_id in set(stale.values())
        for span in union(window for window, cause in stale.items() if cause == upstream_id)
    )
    return sorted(joined, key=lambda each: each.window.start)
