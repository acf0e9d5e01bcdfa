"""A diamond of schedules and a pool of two, judged by what their scripts recorded."""

from datetime import timedelta

from tests.support.client import moment
from tickbook.core.spans import difference, union
from tickbook.core.values import Window
from tickbook.receipts.envelope import read_public_keys
from tickbook.receipts.verify import verify

POOL = "two"
LOOKBACK_SECONDS = 3
AFTER = {
    "source": {},
    "left": {"source": 0},
    "right": {"source": LOOKBACK_SECONDS},
    "report": {"left": 0, "right": 0},
    "rival": {},
    "other-rival": {},
}
"""Each schedule of the pool, with its upstreams and their lookbacks."""

# The kernel releases a lock when its script ends in any way, so a third script finds both taken.
# Each also notes how many scripts had finished before it began.
PREAMBLE = """
    exec 8>> "{folder}/first-place" 9>> "{folder}/second-place"
    if flock -n 8; then place=1; elif flock -n 9; then place=2; else place=none; fi
    echo "$WBC_TASK_RUN_ID $place $(wc -l < "{folder}/finished")" >> "{folder}/pooled"
"""


def create(api, script, interval_seconds):
    """Returns the schedules' names by id, upstreams first."""
    api.call("PUT", f"/pools/{POOL}", {"size": 2})
    ids, interval_seconds = {}, max(interval_seconds, 4)
    for name, upstreams in AFTER.items():
        ids[name] = api.create(
            definition=script,
            args=[name, str(interval_seconds / 10)],
            interval=f"{interval_seconds * (2 if name == 'report' else 1)}s",
            start_at="2026-01-01T00:00:00Z",  # Three of them want a place on the same tick.
            windows="whole",
            pool=POOL,
            retries=2,
            retry_backoff_seconds=1,
            auto_recover=True,
            after=[
                {"schedule": ids[each], "lookback_seconds": lookback, "ignore_paused": True}
                for each, lookback in upstreams.items()
            ],
        )
    return {schedule: name for name, schedule in ids.items()}


def window_of(start, end):
    return Window(start=moment(start), end=moment(end))


class PipelineJudge:
    def __init__(self, judge):
        self.judge, self.api = judge, judge.api
        folder = judge.workload.folder
        self.ids = {name: schedule for schedule, name in judge.workload.pipeline.items()}
        self.journals = {name: self.api.journal(schedule) for name, schedule in self.ids.items()}
        self.pooled = [line.split() for line in (folder / "pooled").read_text().splitlines()]
        self.finished = (folder / "finished").read_text().split()
        self.started = {run: (name, window_of(*bounds)) for name, run, *bounds in judge.started}

    def check_all(self):
        self.the_pool_filled_and_never_overfilled()
        self.no_run_began_before_its_inputs_had_finished()
        self.no_covered_window_has_an_input_that_ran_since()

    def the_pool_filled_and_never_overfilled(self):
        without_a_place = [run for run, place, _ in self.pooled if place == "none"]
        assert not without_a_place, f"the pool overfilled with {without_a_place}"
        assert any(place == "2" for _, place, _ in self.pooled), "the pool was never full"

    def no_run_began_before_its_inputs_had_finished(self):
        for run, _, finished_before in self.pooled:
            if run not in self.started or run in self.judge.lost:
                continue
            if self.judge.runs[run]["trigger"] == "manual":
                continue
            done = [self.started[each] for each in self.finished[: int(finished_before)]]
            for upstream, needed in self._needs(*self.started[run]):
                there = [window for name, window in done if name == upstream]
                lacking = difference([needed], union([*there, *self._paused(upstream)]))
                assert not lacking, f"{run} began before {upstream} had finished {lacking[0]}"

    def no_covered_window_has_an_input_that_ran_since(self):
        order = list(self.started)
        for name, journal in self.journals.items():
            for entry in (each for each in journal if each["status"] == "covered"):
                run = next(each for each in entry["attempts"][::-1] if each in self.started)
                later = [
                    self.started[each]
                    for each in order[order.index(run) :]
                    if each not in self.judge.lost
                ]
                for upstream, needed in self._needs(*self.started[run]):
                    again = [w for each, w in later if each == upstream and w.overlaps(needed)]
                    assert not again, f"{name} relies on {again[0]} of {upstream}, which ran again"
        keys = read_public_keys(self.api.get("/receipts/key")["pem"].encode())
        path = f"/v1/schedules/{self.ids['report']}/receipts/export?upstream=true"
        verdict = verify(self.api.http.get(path).content.splitlines(), keys)
        assert len(verdict.upstream) == 3 and not (verdict.missing or verdict.stale), verdict.stale

    def _needs(self, name, window):
        for upstream, lookback in AFTER[name].items():
            yield upstream, Window(start=window.start - timedelta(seconds=lookback), end=window.end)

    def _paused(self, name):
        entries = (entry for entry in self.journals[name] if entry["kind"] == "paused")
        return [window_of(entry["window_start"], entry["window_end"]) for entry in entries]
