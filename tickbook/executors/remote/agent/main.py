"""Takes one run from its claim to its last step's ending."""

from __future__ import annotations

import os
import signal
import stat
import sys
import threading
import time
from pathlib import Path
from typing import Any

from tickbook.core import limits
from tickbook.executors.remote.agent.link import PART_BYTES, Link, RunOver
from tickbook.executors.remote.agent.live_log import LiveLog
from tickbook.executors.remote.agent.processes import adopt_orphans
from tickbook.executors.remote.agent.workspace import CannotStart, Workspace
from tickbook.runner.masking import mask

_STOPPED = "job_lost: the cluster stopped its job, as it does for an eviction"
_STOPPING_REPORT_SECONDS = 1


def main(folder: str) -> None:
    """A job with no run is one of `tickbook doctor`'s, and has succeeded by getting this far."""
    url, run_id, token = (
        os.environ.pop(f"TICKBOOK_AGENT_{name}", "") for name in ("URL", "RUN", "TOKEN")
    )
    # A container's first process would otherwise ignore the signal.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped before it had claimed its run"))
    if run_id:
        link = Link(url, run_id)
        try:
            Agent(link, link.claim(token), Path(folder).resolve()).run()
        except RunOver as over:
            print(over, file=sys.stderr)


class Agent:
    def __init__(self, link: Link, instructions: dict[str, Any], folder: Path) -> None:
        self._link = link
        self._instructions = instructions
        self._workspace = Workspace(folder, link, instructions, lambda: self._stopped_for)
        self._stopped_for: str | None = None
        self._deliver_seconds: float | None = None
        self._log_offset = 0

    def run(self) -> None:
        adopt_orphans()
        signal.signal(signal.SIGTERM, lambda *_: self._stop(_STOPPED))
        threading.Thread(target=self._take_orders, daemon=True).start()
        try:
            self._workspace.fill()
        except (CannotStart, OSError) as error:
            code = "" if isinstance(error, CannotStart) else "launch_failed: "
            self._end(
                "main", stopped_for=self._stopped_for or "start_failed", detail=f"{code}{error}"
            )
            return
        if not self._stopped_for:
            self._link.start()
        succeeded = self._run_step("main", self._instructions["timeout_seconds"])
        if succeeded and "deliver" in self._instructions["steps"]:
            while not (self._deliver_seconds or self._stopped_for):
                time.sleep(0.02)
            if not self._stopped_for:
                self._link.download("deliver-input", self._workspace.root / "deliver/input.json")
            self._run_step("deliver", self._deliver_seconds or 0)

    def _stop(self, why: str) -> None:
        self._stopped_for = self._stopped_for or why

    def _take_orders(self) -> None:
        """The API holds each request until there is news, so an idle run costs it little."""
        version = -1
        try:
            while True:
                orders = self._link.call("GET", f"orders?version={version}")
                version, self._deliver_seconds = orders["version"], orders["deliver_seconds"]
                if orders["stop"]:
                    self._stop(orders["stop"])
                    version = -1  # The worker takes a silence after this order for the agent's end.
                    time.sleep(_STOPPING_REPORT_SECONDS)
        except RunOver as over:
            self._stop(str(over))

    def _run_step(self, step: str, timeout_seconds: float) -> bool:
        if self._stopped_for:
            self._end(step, stopped_for=self._stopped_for)
            return False
        log = LiveLog(self._link, self._instructions["secrets"], self._log_offset)
        started_at = self._link.now()
        try:
            command = self._workspace.command(step)
        except (OSError, ValueError) as error:
            missing = isinstance(error, FileNotFoundError) and f"{error.filename}: not found"
            log.write_line(missing or str(error))
            log.close()
            self._end(step, stopped_for="launch_failed", detail=missing or str(error))
            return False
        memory_bytes = self._instructions["memory_bytes"]
        command.follow(log.write, lambda: self._stopped_for, timeout_seconds, memory_bytes)
        ended_at = self._link.now()
        # Ray signals every process of a job that it stops, so the script may have ended first.
        stopped_for = command.stopped_for or (_STOPPED if self._stopped_for == _STOPPED else None)
        if command.leftovers:
            log.write_line(f"[tickbook: ended what the script left running: {command.leftovers}]")
        self._log_offset = log.close()
        self._end(
            step,
            exit_code=command.exit_code,
            started_at=started_at,
            ended_at=ended_at,
            stopped_for=stopped_for,
            detail=command.detail,
            **(self._send_output() if step == "main" else {}),
        )
        return command.exit_code == 0 and not stopped_for

    def _send_output(self) -> dict[str, Any]:
        """The worker judges the output. One that it would refuse unread is only described."""
        output = self._workspace.root / "main" / "output.json"
        try:
            found = output.lstat()
            if not stat.S_ISREG(found.st_mode):
                return {"output_is_plain": False}
            file = output.open("rb")
        except OSError as error:
            return {"output_is_plain": isinstance(error, FileNotFoundError)}
        with file:
            if found.st_size <= limits.OUTPUT_BYTES:
                for place in range(0, found.st_size, PART_BYTES):
                    self._link.upload("output", place, file.read(PART_BYTES))
        return {"output_bytes": found.st_size}

    def _end(self, step: str, detail: str = "", **ending: Any) -> None:
        masked = mask(detail, self._instructions["secrets"])[:2000]
        printable = masked.encode(errors="replace").decode().replace("\0", "")
        body = {"ended_at": self._link.now(), "detail": printable, **ending}
        self._link.call("PUT", f"endings/{step}", body)
