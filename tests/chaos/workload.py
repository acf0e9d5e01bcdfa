"""Schedules whose scripts keep their own record of what ran, and random commands for them."""

import random
import threading
import time
import uuid
from contextlib import contextmanager, suppress

import httpx

from tests.chaos import pipeline
from tests.support.client import A_DAY, zipped

RECORDS_PER_SECOND = 2

# One short append each, so that lines from runs at once do not mix.
WINDOWED = """
    echo "$1 $WBC_TASK_RUN_ID $WBC_WINDOW_START $WBC_WINDOW_END" >> "{folder}/started"
    sleep "$2"
    case $WBC_TASK_RUN_ID in *[ab]) exit 1;; esac
    echo "log of $WBC_TASK_RUN_ID"
    echo "$WBC_TASK_RUN_ID" >> "{folder}/finished"
"""
HANDLER = """
    import time
    from datetime import UTC, datetime

    def records(inputs, context):
        line = " ".join([inputs["name"], context.run_id, *context.window.values()])
        with open("{folder}/started", "a") as file:
            print(line, file=file)
        since, known = datetime.fromisoformat(inputs["since"]).timestamp(), set(inputs["known"])
        made = range(int((time.time() - {born}) * {rate}))
        dated = ((n, {born} + n // {rate}) for n in made if n not in known)
        rows = [{{"n": n, "at": datetime.fromtimestamp(at, UTC)}} for n, at in dated if at >= since]
        return {{"rows": rows[: inputs["cap"]], "truncated": len(rows) > inputs["cap"]}}
"""
DELIVER = """
    case $WBC_TASK_RUN_ID in *[ab]) exit 1;; esac
    cp "$TICKBOOK_INPUT_FILE" "{folder}/delivered/$WBC_TASK_RUN_ID"
    echo "log of $WBC_TASK_RUN_ID"
"""
MANIFEST = {
    "id": "chaos",
    "version": "1",
    "commands": [
        {
            "id": "records",
            "input_schema": {
                "name": "string",
                "cap": "integer",
                "since": "string",
                "known": "array",
            },
            "output_schema": {"rows": "array"},
            "schedulable": {},
            "incremental": {
                "since_param": "since",
                "seen_param": "known",
                "items_field": "rows",
                "cursor_field": "n",
                "watermark_from": "at",
                "initial": "epoch",
                "lookback_seconds": 2,
            },
        }
    ],
}


class Workload:
    def __init__(self, api, folder, seed, schedules, interval_seconds):
        self.api, self.folder = api, folder
        self.random = random.Random(f"commands {seed}")
        self.born = int(time.time())
        self.accepted = []
        """(schedule, kind, detail, reply) of each command that the API took."""
        self.losses = []
        """For each loss of commits, the lines of `started` that were written in the lost time."""
        self.long_freezes = []
        """When each freeze began that was long enough for runs to be written off."""
        self._commanding = threading.Lock()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._command_until_done)
        (folder / "delivered").mkdir()
        (folder / "started").touch()
        (folder / "finished").touch()

        values = {"folder": folder, "born": self.born, "rate": RECORDS_PER_SECOND}
        api.post("/credits/grants", {"amount_micros": 10**12})
        api.post("/modules", content=zipped(MANIFEST, HANDLER.format(**values)))
        self._script = {"uri": api.script(WINDOWED.format(**values))}
        self._command = {
            "command": "records",
            "deliver": {"uri": api.script(DELIVER.format(**values))},
        }
        self.incremental = set()
        self.names = dict(self._create(n, interval_seconds) for n in range(schedules))
        pooled = {"uri": api.script((pipeline.PREAMBLE + WINDOWED).format(**values))}
        self.pipeline = pipeline.create(api, pooled, interval_seconds)
        self.names |= self.pipeline

    def _create(self, number, interval_seconds):
        name, pick = f"s{number}", self.random.choice
        fields = {
            "interval": f"{self.random.randint(interval_seconds, 2 * interval_seconds)}s",
            "catch_up": pick(["latest", "latest", "all", "none"]),
            "retries": pick([0, 0, 1]),
            "retry_backoff_seconds": 1,
            "auto_recover": pick([False, False, True]),
        }
        if number % 4 == 0:
            fields |= {"definition": self._command, "input": {"name": name, "cap": 40}}
        else:
            seconds = str(pick([0, 0, 0.5, 3, interval_seconds * 1.2]))
            fields |= {"definition": self._script, "args": [name, seconds]}
            fields["skip_if_running"] = pick([True, True, False])
        schedule = self.api.create(**fields)
        if number % 4 == 0:
            self.incremental.add(schedule)
        return schedule, name

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def started(self):
        """The schedule's name, run id and window of each script that has started, in order."""
        return [line.split() for line in (self.folder / "started").read_text().splitlines()]

    def no_commands(self):
        return self._commanding

    @contextmanager
    def losing(self):
        """The database may lose what it commits meanwhile."""
        commands, starts = len(self.accepted), len(self.started())
        yield
        self.accepted[commands:] = [each for each in self.accepted[commands:] if each[1] == "error"]
        self.losses.append(range(starts, len(self.started())))

    def _command_until_done(self):
        with self.api.stack.client(self.api.stack.token) as http:
            while not self._done.wait(self.random.uniform(0.05, 0.5)):
                schedule = self.random.choice(list(self.names))
                with self._commanding, suppress(httpx.TransportError):
                    self._command_one(http, schedule)

    def _command_one(self, http, schedule):
        path, mark = f"/v1/schedules/{schedule}", uuid.uuid4().hex
        kind = self.random.choice(
            [
                "pause",
                "resume",
                "resume",
                "resume",
                "rename",
                "edit",
                "run-now",
                "rerun",
                "backfill",
            ]
        )
        if kind in ("rename", "edit"):
            budget = (
                {"max_cost_micros": self.random.randint(10**4, 10**6)} if kind == "edit" else {}
            )
            reply = http.patch(path, json={"name": mark} | budget)
        else:
            body = A_DAY if kind == "run-now" else {}
            if kind == "rerun":
                # In the pipeline, rerunning a covered entry makes others stale.
                wanted = {} if schedule in self.pipeline else {"needs_recovery": True}
                entries = http.get(f"{path}/journal", params=wanted).json()
                if not entries.get("items"):
                    return
                body = {"entry": self.random.choice(entries["items"])["id"]}
            elif kind == "backfill" and schedule in self.pipeline:
                body = {"downstream": True}
            reply = http.post(f"{path}/{kind}", json=body)
        if reply.is_success:
            self.accepted.append((schedule, kind, mark, reply))
        elif reply.status_code not in (409, 503):
            self.accepted.append((schedule, "error", kind, reply))
