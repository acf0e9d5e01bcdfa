"""What has really been processed, worked out from the scripts' own ends and people's requests.

It reads no event and no entry's state, and shares no code with the rules. From the journal it takes
only the bounds of entries, and which of them are paused or have yet to run.
"""

from tickbook.core import commands as c


def without(spans, start, end):
    parts = ((x, y) for a, b in spans for x, y in ((a, min(b, start)), (max(a, end), b)))
    return [(a, b) for a, b in parts if a < b]


def joined(spans):
    result = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]))
        else:
            result.append((start, end))
    return result


class Model:
    def __init__(self, world):
        self.world = world
        self.done = []
        self.on_old_code = set()

    def obeyed(self, order):
        if not (isinstance(order, c.StartBackfill) and order.redo):
            return
        for entry in self.world.entries.entries():
            if entry.window.overlaps(order.range):
                self.done = without(self.done, entry.start, entry.end)
                self.on_old_code |= {entry.run_id}

    def ended(self, run, report):
        outcome, fetch = report.outcome, report.position
        never_began = outcome.state == "CANCELLED" and outcome.started_at is None
        if run.trigger == "manual" or never_began:
            return
        start, end = run.window.start, run.window.end
        self.done = without(self.done, start, end)
        truncated = fetch and fetch.held_reason
        if outcome.state != "SUCCEEDED" or truncated or run.id in self.on_old_code:
            return
        self.done = joined([*self.done, (start, end)])
        position = self.world.state.position
        if fetch and fetch.generation == position.generation:
            fetched = [
                (hole.start, hole.end)
                for hole in self.world.holes
                if position.set_at <= hole.start and hole.end <= outcome.started_at
            ]
            if position.watermark < self.world.state.journal_start:
                fetched.append((position.watermark, self.world.state.journal_start))
            self.done = joined([*self.done, *fetched])

    def processed(self):
        """A window that is being processed again is not to be trusted until that ends."""
        spans = self.done
        for run in self.world.state.active.values():
            if run.trigger != "manual":
                spans = without(spans, run.window.start, run.window.end)
        return spans
