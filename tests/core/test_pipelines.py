"""Schedules that feed each other."""

from collections import Counter
from datetime import timedelta

import pytest

from tests.support.pipeline import Pipeline
from tests.support.world import at, at_once, span
from tickbook.core import commands as c
from tickbook.core.readiness import Upstreams
from tickbook.core.spans import difference
from tickbook.core.terms import Edge
from tickbook.core.values import ALL_TIME, SECOND, Window

HOURLY = "0 * * * *"
HOUR = timedelta(hours=1)


def ran(node, cause=None):
    return [run.window for _, run in node.launches if cause in (None, run.cause)]


def states(node):
    return [entry.state for entry in node.journal()]


def fails_at(*ends):
    failing = set(map(at, ends))
    return lambda run: (
        10,
        "FAILED" if run.window.end in failing and run.attempt == 1 else "SUCCEEDED",
    )


def ask(pipeline, node, order):
    command = node.accept(order)
    pipeline.settle()
    return node.answers[command.id]


@pytest.fixture
def pipeline():
    return Pipeline(at("00:00"))


def test_a_run_starts_as_soon_as_its_last_input_ends_and_names_its_head(pipeline):
    fast = pipeline.add("fast", "*/15 * * * *")
    pipeline.add("slow", HOURLY, script=lambda run: (600, "SUCCEEDED"))
    report = pipeline.add("report", HOURLY, ["fast", "slow"], timezone="Asia/Tokyo")
    pipeline.run_until("01:05")
    assert (states(report), report.state.active) == (["WAITING"], {})
    hour, inputs = span("00:00", "01:00"), Upstreams(pipeline.reader, report.state, pipeline.now)
    assert at_once(inputs.first_missing([hour])) == {hour: ("slow", "slow", hour)}
    pipeline.run_until("01:12")
    ((when, run),) = report.launches
    assert (when, run.upstream[0].seq) == (at("01:10"), fast.state.seq)


def test_a_waiting_entry_blocks_no_later_one_and_ready_ones_run_oldest_first(pipeline):
    source = pipeline.add("source", HOURLY, script=fails_at("01:00", "02:00"))
    report = pipeline.add("report", HOURLY, ["source"])
    pipeline.run_until("03:30")
    assert states(report) == ["WAITING", "WAITING", "SUCCEEDED"]
    ask(pipeline, source, c.StartBackfill(range=span("00:00", "03:00")))
    pipeline.run_until("03:40")
    assert [(when, run.window.end) for when, run in report.launches[1:]] == [
        (at("03:30:10"), at("01:00")),
        (at("03:30:20"), at("02:00")),
    ]


def test_a_lookback_needs_the_time_before_the_window_too(pipeline):
    pipeline.add("source", HOURLY, script=fails_at("03:00"))
    report = pipeline.add("report", HOURLY, [Edge(schedule_id="source", lookback_seconds=3600)])
    pipeline.run_until("05:30")
    assert states(report) == ["WAITING", "SUCCEEDED", "WAITING", "WAITING", "SUCCEEDED"]


@pytest.mark.parametrize("windows", ["cut", "whole"])
def test_an_upstreams_pause_is_waited_for_unless_the_edge_ignores_it(pipeline, windows):
    source = pipeline.add("source", HOURLY, windows=windows)
    strict = pipeline.add("strict", HOURLY, ["source"])
    lenient = pipeline.add("lenient", HOURLY, [Edge(schedule_id="source", ignore_paused=True)])
    pipeline.run_until("01:00")
    ask(pipeline, source, c.Pause())
    pipeline.run_until("03:30")
    assert (states(strict)[1:], states(lenient)[1:]) == (["WAITING"] * 2, ["SUCCEEDED"] * 2)
    ask(pipeline, source, c.Resume(catch_up=True))
    pipeline.run_until("03:40")
    assert (states(strict)[1:], states(lenient)[1:]) == (["SUCCEEDED"] * 2, ["STALE"] * 2)


def test_a_rerun_waits_for_its_inputs_unless_it_is_forced(pipeline):
    source = pipeline.add("source", HOURLY)
    report = pipeline.add("report", HOURLY, ["source"])
    pipeline.run_until("02:30")
    source.script = lambda run: (300, "SUCCEEDED")
    ask(pipeline, source, c.StartBackfill(range=span("00:00", "02:00"), redo=True))
    assert ask(pipeline, report, c.Rerun(window_start=at("00:00"))).run_id is None
    assert ask(pipeline, report, c.Rerun(window_start=at("01:00"), force=True)).run_id
    pipeline.run_until("02:40")
    assert [(when, run.forced) for when, run in report.launches[2:]] == [
        (at("02:30"), True),
        (at("02:35"), False),
    ]
    assert states(report) == ["SUCCEEDED", "STALE"]


def test_no_read_calls_an_entry_covered_once_a_change_is_signed_anywhere_upstream(pipeline):
    source = pipeline.add("source", HOURLY)
    pipeline.add("rollup", "0 */2 * * *", ["source"])
    report = pipeline.add("report", HOURLY, ["rollup"])
    pipeline.run_until("04:30")
    source.rerun("00:00")  # Only the source takes a turn.
    assert states(report) == ["SUCCEEDED"] * 4
    assert report.covered() == [span("02:00", "04:00")]
    pipeline.run_until("04:40")
    assert states(report) == ["STALE", "STALE", "SUCCEEDED", "SUCCEEDED"]


def test_a_run_whose_input_changes_meanwhile_ends_stale(pipeline):
    source = pipeline.add("source", HOURLY)
    report = pipeline.add("report", HOURLY, ["source"], lambda run: (600, "SUCCEEDED"))
    pipeline.run_until("01:05")
    ask(pipeline, source, c.Rerun(window_start=at("00:00")))
    (entry,) = pipeline.run_until("01:30").nodes["report"].journal()
    assert (entry.state, entry.reason, len(report.launches)) == (
        "STALE",
        "input_changed: source",
        1,
    )


def test_a_late_row_makes_only_the_entries_that_need_it_stale(pipeline):
    pipeline.add_ingest("ingest", "*/30 * * * *", since=at("2025-12-31T22:00"))
    rollup = pipeline.add(
        "rollup", HOURLY, ["ingest"], cover_from=at("2025-12-31T22:00"), auto_recover=True
    )
    report = pipeline.add("report", "0 */2 * * *", ["rollup"])
    pipeline.run_until("06:10")
    assert rollup.covered() == [span("2025-12-31T22:00", "06:00")]
    pipeline.rows += [at("00:20"), at("04:59:59")]
    pipeline.run_until("06:40")
    assert ran(rollup)[-2:] == [span("00:00", "01:00"), span("04:00", "05:00")]
    assert states(report) == ["STALE", "SUCCEEDED", "STALE"]


def test_entries_go_on_relying_on_an_upstream_that_was_removed_and_not_on_a_new_one(pipeline):
    old, new = pipeline.add("old", HOURLY), pipeline.add("new", HOURLY)
    report = pipeline.add("report", HOURLY, ["old"], windows="whole")
    pipeline.run_until("01:30")
    report.edit(after=[Edge(schedule_id="new")])
    pipeline.run_until("02:30")
    ask(pipeline, new, c.StartBackfill(range=span("00:00", "02:00"), redo=True))
    assert (report.state.epoch, states(report)) == (2, ["SUCCEEDED", "STALE"])
    ask(pipeline, old, c.StartBackfill(range=span("00:00", "02:00"), redo=True))
    assert states(report) == ["STALE", "STALE"]


def diamond(pipeline):
    pipeline.add("source", "*/30 * * * *")
    pipeline.add("left", HOURLY, ["source"], lambda run: (100, "SUCCEEDED"))
    pipeline.add(
        "right",
        "0 */2 * * *",
        [Edge(schedule_id="source", lookback_seconds=60)],
        cover_from=at("00:00"),
    )
    pipeline.add("report", "0 */3 * * *", ["left", "right"])
    pipeline.nodes["source"].backfill("2025-12-31T23:00", "00:00")
    return pipeline.run_until("12:20").nodes


@pytest.mark.parametrize("seed", range(5))
def test_a_redo_downstream_runs_each_entry_once_after_all_of_its_inputs(seed):
    pipeline = Pipeline(at("00:00"), seed)
    nodes = diamond(pipeline)
    nodes["source"].code += 1
    ask(
        pipeline,
        nodes["source"],
        c.StartBackfill(range=span("03:10", "04:00"), redo=True, downstream=True),
    )
    pipeline.run_until("12:29")
    assert {
        name: ran(node, "backfill")[-3:] for name, node in nodes.items() if name != "source"
    } == {
        "left": [span("03:00", "04:00")],
        "right": [span("02:00", "04:00"), span("04:00", "06:00")],
        "report": [span("00:00", "03:00"), span("03:00", "06:00")],
    }
    assert {node.state.backfill.state for node in nodes.values()} == {"DONE"}
    assert not any(node.holes for node in nodes.values())
    pipeline.check_covered_is_true(ALL_TIME)


def test_cancelling_a_backfill_cancels_those_that_follow_it(pipeline):
    nodes = diamond(pipeline)
    ask(
        pipeline,
        nodes["source"],
        c.StartBackfill(range=span("00:00", "12:00"), redo=True, downstream=True),
    )
    ask(pipeline, nodes["source"], c.CancelBackfill())
    assert {node.state.backfill.state for node in nodes.values()} == {"CANCELLED"}


def test_archiving_makes_holes_of_waiting_entries(pipeline):
    pipeline.add("source", HOURLY, script=fails_at("01:00"))
    report = pipeline.add("report", HOURLY, ["source"], windows="whole")
    pipeline.run_until("01:30")
    ask(pipeline, report, c.Archive())
    assert [(entry.state, entry.reason) for entry in report.holes] == [("MISSED", "archived")]


def test_a_restore_makes_holes_of_waiting_entries_since_they_may_have_run(pipeline):
    source = pipeline.add("source", HOURLY, script=fails_at("01:00"))
    report = pipeline.add("report", HOURLY, ["source"], windows="whole")
    pipeline.run_until("01:30")
    ask(pipeline, report, c.Restore(backed_up_at=at("01:20")))
    ask(pipeline, report, c.Resume())
    ask(pipeline, source, c.Rerun(window_start=at("00:00")))
    pipeline.run_until("01:40")
    assert ([hole.reason for hole in report.holes], report.launches) == (
        ["restored: outcome unknown"],
        [],
    )


class RandomPipeline(Pipeline):
    """Chains and diamonds in mixed zones and timings, with failures, pauses, redos, late rows."""

    TIMINGS = ("0 */3 * * *", "20 */4 * * *", "0 0,9 * * *", "5h", "@every 7h")
    ZONES = ("UTC", "America/New_York", "Asia/Kolkata")

    def __init__(self, seed):
        self.start = at("2026-03-06T00:00")  # New York's clocks change two days later.
        super().__init__(self.start, seed)
        self.failing, pick = True, self.random.choice
        long_ago = self.start - timedelta(days=30)
        self.add_ingest("n0", "0 */2 * * *", self.script, since=long_ago)
        for n in range(1, self.random.randint(3, 6)):
            parents = self.random.sample(list(self.nodes), min(n, pick([1, 1, 2])))
            self.add(
                f"n{n}",
                pick(self.TIMINGS),
                [Edge(schedule_id=each, lookback_seconds=pick([0, 0, 5000])) for each in parents],
                self.script,
                timezone=pick(self.ZONES),
                windows=pick(["cut", "whole"]),
                # Each reaches back far enough for those that come after it.
                cover_from=self.start - (6 - n) * 20 * HOUR,
                auto_recover=pick([False, True]),
                retries=pick([0, 1]),
                skip_if_running=pick([True, True, False]),
            )

    def script(self, run):
        fails = self.failing and self.random.random() < 0.1
        return self.random.choice([1, 60, 3000]), "FAILED" if fails else "SUCCEEDED"

    def disturb(self):
        node, pick = self.random.choice(list(self.nodes.values())), self.random.choice
        moment = self.start + self.random.random() * (self.now - self.start)
        start = moment.replace(microsecond=0)
        recent = Window(
            start=start, end=min(start + 5 * HOUR, self.now.replace(microsecond=0) + SECOND)
        )
        self.rows.append(pick([moment, self.now]))
        redo = c.StartBackfill(range=recent, redo=True, downstream=pick([False, True]))
        entry = pick(node.entries.latest(10) or [None])
        rerun = c.Rerun(window_start=entry.start if entry else start, force=False)
        node.accept(
            pick(
                [
                    redo,
                    redo,
                    rerun,
                    c.Pause(),
                    *[c.Resume()] * 2,
                    c.Resume(catch_up=True),
                    c.CancelBackfill(),
                ]
            )
        )

    def heal(self):
        """Resume everything, and backfill it from the top down."""
        self.failing = False
        for node in self.nodes.values():
            node.accept(c.Resume())
            node.accept(c.CancelBackfill())
        self.run_until(self.now + 12 * HOUR)
        for node in self.nodes.values():
            everything = Window(start=node.state.journal_start, end=self.now.replace(microsecond=0))
            node.accept(c.StartBackfill(range=everything, include_paused=True, concurrency=16))
        self.run_until(self.now + 72 * HOUR)

    def from_scratch(self, node, window):
        if node.id == "n0":
            return tuple(sorted(row for row in set(self.rows) if window.start <= row < window.end))
        return tuple(
            (entry.start, self.output_from_scratch(node, entry.window))
            for entry in node.entries.entries()
            if entry.window.overlaps(window)
        )

    def output_from_scratch(self, node, window):
        edges = node.state.terms.after
        inputs = [self.from_scratch(self.nodes[e.schedule_id], e.needed_for(window)) for e in edges]
        return hash((node.code, window, *inputs))


def simulate(seed, steps):
    pipeline = RandomPipeline(seed)

    def check():
        if pipeline.random.random() < 0.05:
            pipeline.check_covered_is_true(ALL_TIME)
        queued = (each.order for node in pipeline.nodes.values() for each in node.queue)
        if (
            any(order.kind == "input-changed" for order in queued)
            and pipeline.random.random() < 0.03
        ):
            check_verify_agrees()

    def check_verify_agrees():
        last = list(pipeline.nodes.values())[-1]
        verdict = pipeline.verify(last.id)
        stale = [each.window for each in verdict.stale]
        assert difference(verdict.audit.covered(), stale) == last.covered()

    for _ in range(steps):
        pipeline.run_until(pipeline.now + pipeline.random.expovariate(1) * 2 * HOUR, check)
        pipeline.check_covered_is_true(ALL_TIME)
        pipeline.disturb()
    disturbed_until = pipeline.now
    pipeline.heal()

    check_verify_agrees()
    pipeline.check_covered_is_true(ALL_TIME)
    for node in list(pipeline.nodes.values())[1:]:
        entries = [entry for entry in node.journal() if entry.start < disturbed_until]
        assert {entry.status for entry in entries} == {"covered"}, node.id
        for entry in entries:
            assert node.outputs[entry.window] == pipeline.output_from_scratch(node, entry.window)
        assert (
            max(Counter(run.window for _, run in node.launches if run.cause == "tick").values())
            == 1
        )
    assert any(
        entry.origin and "input_changed" in entry.origin
        for node in pipeline.nodes.values()
        for entry in node.journal()
    )


@pytest.mark.parametrize("seed", range(8))
def test_covered_is_always_true_of_the_data_and_it_settles_to_a_computation_from_scratch(seed):
    simulate(seed, steps=40)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8, 28))
def test_the_same_holds_of_many_more_graphs(seed):
    simulate(seed, steps=80)
