"""What a schedule's page in the Temporal UI shows: its name, timing, state and latest entries."""

import re
from collections.abc import Sequence

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from tickbook.core.entries import Entry, changes_of
from tickbook.core.events import Event
from tickbook.core.journal import Journal
from tickbook.core.state import State
from tickbook.core.values import iso
from tickbook.temporal import messages

_NAME = SearchAttributeKey.for_keyword(messages.NAME_ATTRIBUTE)
_STATE = SearchAttributeKey.for_keyword(messages.STATE_ATTRIBUTE)
_MARKUP = re.compile(r"[!-/:-@\[-`{-~]")


class Page:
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

    def show(self, state: State) -> None:
        if state.seq == self._shown_seq:
            return
        self._shown_seq, name, timing = state.seq, state.terms.name, state.terms.timing
        when = (
            f"`{timing.cron or f'every {timing.interval}'}` in {timing.timezone}"
            if timing
            else "once"
        )
        lines = [
            f"**{_plain(name)}** runs {when}, and is **{state.status}** in epoch {state.epoch}.",
            "",
            "| From | To | Kind | State | Reason | Attempts |",
            "| --- | --- | --- | --- | --- | --- |",
            *(f"| {' | '.join(map(_plain, entry.values()))} |" for entry in self.entries()),
        ]
        workflow.set_current_details("\n".join(lines))
        listed = workflow.info().typed_search_attributes
        if self._searchable and (listed.get(_NAME), listed.get(_STATE)) != (name, state.status):
            workflow.upsert_search_attributes(
                [_NAME.value_set(name), _STATE.value_set(state.status)]
            )


def _plain(value: object) -> str:
    """The UI renders Markdown, and names and reasons must stay text."""
    return "" if value is None else _MARKUP.sub(r"\\\g<0>", str(value))
