"""Simulated schedules that feed each other, with data that their scripts really read and write.

A source is a list of dated rows. A script's output for a window is a digest of its code and of
what its inputs held, over the time that it needs, when it started.
"""

import random
from bisect import bisect_left

from tests.support.receipts import KEYS, SIGNER, signed
from tests.support.world import JOB, MOMENT, MemoryReader, World, at, terms
from tickbook.core import upstream
from tickbook.core.entries import covered_by
from tickbook.core.runs import PositionReport, Tally
from tickbook.core.spans import around, hull, union
from tickbook.core.terms import Edge, PositionChange
from tickbook.receipts.payloads import Receipt, digest_of
from tickbook.receipts.verify import verify

INCREMENTAL = JOB.model_copy(update={"incremental": True})


class Node(World):
    def __init__(self, pipeline, name, settings, script, **creation):
        self.pipeline = pipeline
        self.code = 1
        self.outputs = {}
        """By window. An incremental command's are the rows that it has delivered."""
        self.delivered = []
        self.writing = {}
        self.awake = True
        self.digest = None
        super().__init__(pipeline.now, settings, script, name, pipeline.reader, **creation)
        self.position_report = self._fetch

    @property
    def now(self):
        return self.pipeline.now

    @now.setter
    def now(self, moment):
        self.pipeline.now = moment

    def accept(self, order):
        self.awake = True
        return super().accept(order)

    def read(self, window):
        """What a dependant's script finds here for a window."""
        if self.state.terms.job.incremental:
            rows = sorted(self.delivered)
            return tuple(rows[bisect_left(rows, window.start) : bisect_left(rows, window.end)])
        found = (item for item in self.outputs.items() if item[0].overlaps(window))
        return tuple(sorted((each.start, output) for each, output in found))

    def compute(self, window):
        nodes, edges = self.pipeline.nodes, self.state.terms.after
        inputs = [nodes[each.schedule_id].read(each.needed_for(window)) for each in edges]
        return hash((self.code, window, *inputs))

    def launched(self, run):
        self.writing[run.id] = self.compute(run.window)
        for each in [] if run.forced else run.upstream:
            self.pipeline.check_was_covered(each, run)

    def move(self, run_id, **changes):
        self.awake |= "report" in changes
        run = self.state.active[run_id]
        if "report" in changes and run_id in self.writing:
            output, succeeded = (
                self.writing.pop(run_id),
                changes["report"].outcome.state == "SUCCEEDED",
            )
            if run.job.incremental:
                self.delivered += output if succeeded else []
            else:
                self.outputs[run.window] = output if succeeded else "half written"
        super().move(run_id, **changes)

    def signed(self, events):
        """As the store does in the signing transaction."""
        for seq, event in enumerate(events, len(self.events) - len(events) + 1):
            receipt = Receipt(schedule_id=self.id, seq=seq, previous=self.digest, event=event)
            self.digest = digest_of(receipt.model_dump_json().encode())
        changed = union(window for event in events for window in upstream.changed_time(event))
        freed = upstream.freed_time(events)
        for other in self.pipeline.nodes.values():
            if edge := other.edges.get(self.id):
                if changed and other.relies_on(edge, edge.affected_by(hull(changed))):
                    other.accept(upstream.input_changed(self.id, self.state, changed, edge))
                current = any(each.schedule_id == self.id for each in other.state.terms.after)
                for event in events if current else ():
                    if order := upstream.following(self.state, event, edge):
                        other.accept(order)
                other.awake |= bool(freed and other.may_be_ready(edge.affected_by(freed)))

    def relies_on(self, edge, window):
        covered = self.entries.stretches(window, covered_by(edge.schedule_id))
        return any(covered) or self.state.attempts_in(window)

    def may_be_ready(self, window):
        return self.state.has_requests or self.entries.spans(["pending", "hole"], window)

    def _fetch(self, run):
        if not run.job.incremental:
            return None
        new = sorted(set(self.pipeline.rows) - set(self.delivered))
        self.fetched = new
        late = around((row for row in new if row < run.late_before), most=3)
        return PositionReport(
            generation=self.state.position.generation,
            watermark=self.state.position.watermark,
            seen_window_seconds=1,
            tally=Tally(late_windows=late),
        )


class Ingest(Node):
    def compute(self, window):
        return self.fetched


class Pipeline:
    def __init__(self, now, seed=0):
        self.now = now
        self.random = random.Random(seed)
        self.reader = MemoryReader({})
        self.nodes = self.reader.worlds
        self.rows = []

    def add(self, name, timing, after=(), script=lambda run: (10, "SUCCEEDED"), **options):
        edges = [Edge(schedule_id=each) if isinstance(each, str) else each for each in after]
        return Node(self, name, terms(timing, name=name, after=edges, **options), script)

    def add_ingest(self, name, timing, script=lambda run: (10, "SUCCEEDED"), since=None, **options):
        position = PositionChange(watermark=since or self.now, clear_ids=True)
        settings = terms(timing, name=name, job=INCREMENTAL, **options)
        return Ingest(self, name, settings, script, position=position)

    def run_until(self, end, check=lambda: None):
        end = at(end) if isinstance(end, str) else end
        self.settle(check)
        while (soonest := min(self._alarms(), default=end + MOMENT)) <= end:
            self.now = max(self.now, soonest)
            for node in self.nodes.values():
                node.awake |= any(alarm <= self.now for alarm in node._alarms())
            self.settle(check)
        self.now = end
        return self

    def settle(self, check=lambda: None):
        """A schedule takes a turn only when something has woken it, and in no fixed order."""
        for _ in range(100_000):
            for node in self.nodes.values():
                node._run()
            if not (awake := [node for node in self.nodes.values() if node.awake]):
                return
            node = self.random.choice(awake)
            node.awake = False
            node.awake |= bool(node.turn())
            check()
        raise AssertionError("the pipeline never comes to rest")

    def check_was_covered(self, relied, run):
        """By the upstream's own journal, as of the head that the attempt names."""
        node, needed = self.nodes[relied.schedule_id], relied.needed_for(run.window)
        since = node.events[relied.seq :]
        changed = [w for event in since for w in upstream.changed_time(event) if w.overlaps(needed)]
        covered = node.covered(needed, ignore_paused=relied.ignore_paused) == [needed]
        # A change may come between the attempt's opening and its launch. It then ends stale.
        assert covered or changed or any(other.queue for other in self.nodes.values()), run

    def check_covered_is_true(self, span):
        for node in self.nodes.values():
            for covered in node.covered(span) if node.state.terms.after else ():
                for entry in node.entries.entries(covered):
                    assert node.outputs[entry.window] == node.compute(entry.window), (
                        node.id,
                        entry,
                    )

    def export(self, *names):
        return [line for name in names for line in signed(self.nodes[name].events, SIGNER, name)]

    def verify(self, name):
        """Of the schedule's journal with all that lie upstream of it."""
        names = [name]
        for each in names:
            names += [other for other in self.nodes[each].edges if other not in names]
        return verify(self.export(*names), KEYS)

    def _alarms(self):
        return (alarm for node in self.nodes.values() for alarm in node._alarms())
