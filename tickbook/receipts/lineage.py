"""Checks, across the journals of an export, that covered windows still stand on their inputs."""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from math import ceil, floor
from typing import NamedTuple

from tickbook.core import events as e
from tickbook.core.audit import Audit, Inconsistent
from tickbook.core.runs import Attempt, UpstreamHead
from tickbook.core.spans import difference, intersection, union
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
        self._spans: list[Window] = []
        self._last_runs: list[Attempt] = []
        """For each of those spans of entries, their last attempt, which had inputs."""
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
            self._note_last_run(event.run)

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
        """Each span of covered entries that share their last attempt, with that attempt."""
        covered = self.audit.journal.spans(["covered"])
        for span, run in zip(self._spans, self._last_runs, strict=True):
            for part in intersection([span], covered[_near(span, covered)]):
                yield part, run

    def entries_that(self, fail: Callable[[Window], bool], span: Window) -> list[Window]:
        """The span is tested as a whole first, since a batch may hold thousands of entries."""
        entries = self.audit.journal.entries(span) if fail(span) else ()
        return [entry.window for entry in entries if fail(entry.window)]

    def _note_last_run(self, run: Attempt) -> None:
        if window := run.entry_window:
            near = _near(window, self._spans)
            earlier = zip(self._spans[near], self._last_runs[near], strict=True)
            kept = [(part, old) for span, old in earlier for part in difference([span], [window])]
            kept += [(window, run)] if run.upstream else []
            kept.sort(key=lambda each: each[0].start)
            self._spans[near] = [span for span, _ in kept]
            self._last_runs[near] = [last for _, last in kept]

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
            for span, run in journal.covered_runs()
            if not run.forced
            for each in run.upstream
            for window in journal.entries_that(
                partial(_lacks, each, covered[each.schedule_id, each.ignore_paused]), span
            )
            if window not in stale[name]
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
    for span, run in journal.covered_runs():
        for each in run.upstream:
            needs[each.schedule_id].append((each, span))
    for upstream_id, relying in needs.items():
        upstream, changed = journals[upstream_id], list[Window]()
        until = upstream.receipts
        for head, span in sorted(relying, key=lambda need: -need[0].seq):
            for added in upstream.changes(head.seq, until):
                near = _near(added, changed)
                changed[near] = union([added, *changed[near]])
            until = head.seq
            for window in journal.entries_that(partial(_needs_any, head, changed), span):
                yield window, upstream_id


def _covered(audit: Audit, ignore_paused: bool) -> list[Window]:
    # A pause that the journal does not end has lasted for as long as any other journal speaks.
    return audit.covered(ignore_paused=ignore_paused, now=ALL_TIME.end)


def _near(window: Window, spans: list[Window]) -> slice:
    """The spans that overlap or meet the window."""
    first = bisect_left(spans, window.start, key=lambda span: span.end)
    return slice(first, bisect_right(spans, window.end, first, key=lambda span: span.start))


def _lacks(head: UpstreamHead, covered: list[Window], window: Window) -> bool:
    needed = head.needed_for(window)
    return bool(difference([needed], covered[_near(needed, covered)]))


def _needs_any(head: UpstreamHead, changed: list[Window], window: Window) -> bool:
    needed = head.needed_for(window)
    return any(each.overlaps(needed) for each in changed[_near(needed, changed)])


def _joined(stale: Mapping[Window, str]) -> list[StaleWindow]:
    joined = (
        StaleWindow(span, upstream_id)
        for upstream_id in set(stale.values())
        for span in union(window for window, cause in stale.items() if cause == upstream_id)
    )
    return sorted(joined, key=lambda each: each.window.start)
