"""Holds the journal against what the scripts themselves recorded."""

import json
from collections import Counter
from datetime import timedelta

from tests.chaos.pipeline import PipelineJudge
from tests.chaos.workload import RECORDS_PER_SECOND
from tests.support.client import moment

UNKNOWN = "restored: outcome unknown"


class Judge:
    def __init__(self, workload):
        self.workload, self.api = workload, workload.api
        folder = workload.folder
        self.started = workload.started()
        self.finished = set((folder / "finished").read_text().split())
        self.delivered = {
            file.name: [row["n"] for row in json.loads(file.read_text() or "[]")]
            for file in (folder / "delivered").iterdir()
        }
        self.runs = {run["id"]: run for run in self.api.all("/runs")}
        self.events = {schedule: self.api.events(schedule) for schedule in workload.names}
        in_lost_time = (self.started[line][1] for loss in workload.losses for line in loss)
        self.lost = {run for run in in_lost_time if not self.runs.get(run, {}).get("started_at")}
        """The runs whose launch was among the lost commits."""

    def check_all(self):
        self.no_attempt_was_launched_twice()
        self.each_loss_and_nothing_else_held_the_schedules()
        self.runs_agree_with_the_scripts()
        self.time_is_tiled_and_receipts_verify()
        self.no_accepted_command_was_lost()
        self.no_record_was_lost_or_committed_twice()
        self.credits_balance()
        PipelineJudge(self).check_all()

    def no_attempt_was_launched_twice(self):
        twice = [id for id, n in Counter(run for _, run, _, _ in self.started).items() if n > 1]
        assert not twice, f"launched twice: {twice}"
        ticks = Counter(
            (name, end)
            for name, run, _, end in self.started
            if self.runs.get(run, {}).get("trigger") == "scheduled"
        )
        assert max(ticks.values()) == 1, f"a tick started twice: {ticks.most_common(1)}"

    def each_loss_and_nothing_else_held_the_schedules(self):
        for schedule, events in self.events.items():
            causes = [event["cause"] for event in events if event["type"] == "restored"]
            assert causes == ["lost_commits"] * len(self.workload.losses), schedule
        assert self.lost or not self.workload.losses, "the failover lost no launch"
        ran_unrecorded = set()
        for name, run, _, end in self.started:
            if run in self.lost:
                ran_unrecorded.add((name, end))
            elif self.runs.get(run, {}).get("trigger") == "scheduled":
                assert (name, end) not in ran_unrecorded, f"{run} repeated a tick that was lost"

    def runs_agree_with_the_scripts(self):
        for name, run_id, start, end in self.started:
            if run_id in self.lost:
                continue
            assert run_id in self.runs, f"{run_id} ran, but is in no journal"
            run = self.runs[run_id]
            recorded = (
                self.workload.names[run["schedule_id"]],
                run["window_start"],
                run["window_end"],
            )
            assert recorded == (name, start, end) and run["started_at"], run
        for run in self.runs.values():
            if run["state"] == "SUCCEEDED" and not run["incremental"]:
                assert run["id"] in self.finished, f"{run['id']} succeeded without finishing"
            if run["id"] in self.finished and not self._may_lose_its_result(run):
                assert run["state"] == "SUCCEEDED", f"a result was lost: {run}"
                assert self.api.logs(run["id"]) == f"log of {run['id']}\n", run

    def _may_lose_its_result(self, run):
        """Only a loss of commits, or a worker that was frozen for long, excuses that."""
        if run["state"] != "INTERRUPTED":
            return False
        last_heard = moment(run["ended_at"]).timestamp()
        frozen = any(abs(last_heard - at) < 10 for at in self.workload.long_freezes)
        return run["reason"] == UNKNOWN or (frozen and run["reason"].startswith("worker_lost"))

    def time_is_tiled_and_receipts_verify(self):
        for schedule in self.workload.names:
            audit, journal = self.api.verified(schedule), self.api.journal(schedule)
            holes = [moment(entry["window_start"]) for entry in journal if entry["needs_recovery"]]
            assert holes == [hole.start for hole in audit.journal.entries(where={"status": "hole"})]
            assert (audit.entries, len(holes)) == (
                len(journal),
                self.api.schedule(schedule)["holes"],
            )

    def no_accepted_command_was_lost(self):
        for schedule, kind, mark, reply in self.workload.accepted:
            assert kind != "error", f"{mark}: {reply.status_code} {reply.text}"
            answer, events = reply.json(), self.events[schedule]
            if reply.status_code == 202:
                assert self.api.get(f"/commands/{answer['id']}")["state"] != "QUEUED"
            if kind in ("rename", "edit"):
                names = [event["terms"]["name"] for event in events if event["type"] == "edited"]
                assert names.count(mark) == 1, f"{kind} of {schedule} was lost or repeated"
            elif "attempts" in answer:
                queued = [e["window"]["start"] for e in events if e["type"] == "rerun_queued"]
                assert answer["window_start"] in queued, f"a waiting rerun of {schedule} was lost"
            elif kind in ("run-now", "rerun") and reply.status_code != 202:
                assert answer["id"] in self.runs, f"{kind} of {schedule} was lost"
        for schedule, events in self.events.items():
            self._pauses_held(schedule, events)

    def _pauses_held(self, schedule, events):
        paused = False
        for event in events:
            paused = {"paused": True, "resumed": False}.get(event["type"], paused)
            opened = event["type"] == "attempt_opened" and event["run"]["trigger"] == "scheduled"
            assert not (paused and opened), f"{schedule} ticked while paused"

    def no_record_was_lost_or_committed_twice(self):
        for schedule in self.workload.incremental:
            committed = Counter(
                n
                for run in self.runs.values()
                if run["schedule_id"] == schedule
                and run["state"] == "SUCCEEDED"
                and run["trigger"] != "manual"
                for n in self.delivered.get(run["id"], [])
            )
            watermark = moment(self.api.get(f"/schedules/{schedule}/position")["watermark"])
            passed = (watermark - timedelta(seconds=self.workload.born)).timestamp()
            lost = set(range(int(passed) * RECORDS_PER_SECOND)) - set(committed)
            assert committed and not lost, f"{schedule} lost the records {sorted(lost)}"
            assert max(committed.values()) == 1, f"{schedule} committed a record twice"

    def credits_balance(self):
        credits, ledger = self.api.get("/credits"), self.api.all("/credits/ledger")
        kinds = Counter(entry["kind"] for entry in ledger)
        assert (credits["reserved_micros"], kinds["reserve"]) == (0, kinds["settle"])
        assert credits["available_micros"] == sum(entry["available_micros"] for entry in ledger)
        assert credits["spent_micros"] == sum(run["cost_micros"] for run in self.runs.values())
