"""Kills and freezes the parts of a stack, and a second worker."""

import random
import signal
import time
from collections import Counter
from contextlib import suppress
from typing import get_args

import psutil

from tickbook.faults import FaultPoint


class Nemesis:
    def __init__(self, stack, second_worker, fault_folder, seed):
        self.stack, self.second_worker, self.fault_folder = stack, second_worker, fault_folder
        self.random = random.Random(f"faults {seed}")
        self.done = Counter()

    def strike(self, faults):
        """Time passes between faults by design: it is the load that they must land in."""
        while self.done.total() < faults:
            part = self.random.choice(
                [
                    "worker",
                    "worker",
                    "second worker",
                    "second worker",
                    "api",
                    "temporal",
                    "postgres",
                ]
            )
            how = self.random.choice(["kill", "kill", "freeze", "stop", "fault point"])
            with suppress(psutil.NoSuchProcess):
                self.done[getattr(self, "_" + how.replace(" ", "_"))(part)] += 1
            self.mend()
            time.sleep(self.random.uniform(0.5, 5))

    def mend(self):
        """`up` restarts its own parts. This does for the second worker what systemd would."""
        if self.second_worker.process.poll() is not None:
            self.second_worker.start()

    def calm(self):
        for armed in self.fault_folder.iterdir():
            armed.unlink(missing_ok=True)
        self.mend()

    def _process(self, part):
        own = part == "second worker"
        process = psutil.Process(self.second_worker.process.pid if own else self.stack.pid(part))
        if process.ppid() not in (self.stack.process.pid, psutil.Process().pid):
            raise psutil.NoSuchProcess(process.pid)  # It has ended, and the id is another's now.
        return process

    def _kill(self, part):
        self._process(part).kill()
        return f"kill {part}"

    def _stop(self, part):
        self._process(part).send_signal(signal.SIGINT)
        return f"stop {part}"

    def _freeze(self, part):
        process = self._process(part)
        family = [process, *(process.children() if part == "postgres" else [])]
        try:
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.suspend()
            time.sleep(self.random.choice([0.5, 1, 3, 3, 12]))
        finally:
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.resume()
        return f"freeze {part}"

    def _fault_point(self, _):
        (self.fault_folder / self.random.choice(get_args(FaultPoint))).touch()
        return "fault point"
