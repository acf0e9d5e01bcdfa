"""What a schedule's page in the Temporal UI shows: its name, timing, state and latest entries."""

from collections.abc import Sequence

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from tickbook.core.entries import Entry, changes_of
from tickbook.core.events import Event
from tickbook.core.journal import Journal
from tickbook.core.state import State
from tickbook.core.values import iso
from tickbook.temporal import messages
from tickbook.temporal.markdown import as_text, heading

_NAME = SearchAttributeKey.for_keyword(messages.NAME_ATTRIBUTE)
_STATE = SearchAttributeKey.for_keyword(messages.STATE_ATTRIBUTE)
_LONGEST_OUTCOME = 60


class StatusPage:
    def __init__(self, latest: Sequence[Entry] = (), *, searchable: bool = False) -> None:
        self._latest = latest
        self._searchable = searchable
        self._shown_seq = 0

    def add(self, first_seq: int, events: Sequence[Event]) -> None:
        journal = Journal(self._latest)
        for seq, event in enumerate(events, first_seq):
            for change in changes_of(event, seq):
                journal.apply(change)
        self._latest = journal.latest(messages.LATEST_ENTRIES)

    def entries(self) -> list[dict[str, object]]:
        """Newest first. It is the answer to the `journal` query."""
        return [
            {
                "window_start": iso(entry.start),
                "window_end": iso(entry.end),
                "kind": entry.kind,
                "state": "OPEN" if entry.run_id else entry.state,
                "reason": None if entry.run_id else entry.reason,
                "attempts": len(entry.attempts),
            }
            for entry in self._latest
        ]

    def last_outcome(self) -> str | None:
        """For the label of the next timer, since the UI's timeline labels nothing else."""
        ended = next((entry for entry in self._latest if entry.run_id is None), None)
        return _in_words(ended) if ended else None

    def show(self, state: State) -> None:
        if state.seq == self._shown_seq:
            return
        self._shown_seq, name, status = state.seq, state.terms.name, state.status
        lines = [
            heading(state.terms),
            "",
            f"It is **{status}**, in epoch {state.epoch}. Its latest entries, in UTC:",
            "",
            *(f"- {as_text(_in_words(entry))}" for entry in self._latest),
        ]
        workflow.set_current_details("\n".join(lines))
        listed = workflow.info().typed_search_attributes
        if self._searchable and (listed.get(_NAME), listed.get(_STATE)) != (name, status):
            workflow.upsert_search_attributes([_NAME.value_set(name), _STATE.value_set(status)])


def _in_words(entry: Entry) -> str:
    start, end = entry.start, entry.end
    until = f"{end:%H:%M:%S}" if start.date() == end.date() else f"{end:%Y-%m-%d %H:%M:%S}"
    outcome = "OPEN" if entry.run_id else ": ".join(filter(None, [entry.state, entry.reason]))
    return f"{start:%Y-%m-%d %H:%M:%S} to {until} {outcome[:_LONGEST_OUTCOME]}"
