"""Draws faults and strikes with them: kills and freezes, and the larger ones that it is given."""

import random
import signal
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from typing import get_args

import psutil

from tests.support.servers import frozen
from tickbook.faults import FaultPoint

PARTS = ["worker", "worker", "second worker", "second worker", "api", "temporal", "postgres"]


class Nemesis:
    """`servers` is the replicated database, if the stack has no embedded one."""

    def __init__(self, stack, second_worker, servers, fault_folder, seed):
        self.stack, self.second_worker, self.servers = stack, second_worker, servers
        self.fault_folder = fault_folder
        self.random = random.Random(f"faults {seed}")
        self.done = Counter()

    def strike(self, small_faults, large_faults):
        """Each large fault is drawn once. The pauses are the load that faults must land in."""
        deck = [None] * small_faults + list(large_faults)
        self.random.shuffle(deck)
        for large in deck:
            began = time.monotonic()
            name = large() if large else self._small_fault()
            print(f"{time.strftime('%T')} {name}: {time.monotonic() - began:.1f} s")
            self.done[name] += 1
            self.mend()
            time.sleep(self.random.uniform(0.2, 2))

    def mend(self):
        """`up` restarts its own parts. This does for the others what systemd would."""
        if self.second_worker.process.poll() is not None:
            self.second_worker.start()
        if self.servers and self.servers.primary.process.poll() is not None:
            self.servers.primary.start()

    def calm(self):
        for armed in self.fault_folder.iterdir():
            armed.unlink(missing_ok=True)
        self.mend()

    @contextmanager
    def freezing(self, *parts):
        with ExitStack() as thaw:
            for part in parts:
                process = self._process(part)
                thaw.enter_context(frozen(process.pid))
                for backend in process.children() if part == "postgres" else []:
                    with suppress(ProcessLookupError):
                        thaw.enter_context(frozen(backend.pid))
            yield

    def _small_fault(self):
        part = self.random.choice(PARTS)
        how = self.random.choice([self._kill, self._kill, self._freeze, self._stop, self._arm])
        try:
            return how(part)
        except (psutil.NoSuchProcess, ProcessLookupError):
            return "missed a part that was down"

    def _process(self, part):
        if part == "second worker":
            pid = self.second_worker.process.pid
        elif part == "postgres" and self.servers:
            pid = self.servers.primary.process.pid
        else:
            pid = self.stack.pid(part)
        process = psutil.Process(pid)
        if process.ppid() not in (self.stack.process.pid, psutil.Process().pid):
            raise psutil.NoSuchProcess(process.pid)  # It has ended, and the id is another's now.
        return process

    def _kill(self, part):
        if part == "postgres" and self.servers:
            self.servers.primary.crash()  # Nothing here would clear away a killed one's backends.
        else:
            self._process(part).kill()
        return f"kill {part}"

    def _stop(self, part):
        self._process(part).send_signal(signal.SIGINT)
        return f"stop {part}"

    def _freeze(self, part):
        seconds = self.random.choice([0.5, 1, 3, 6])
        with self.freezing(part):
            time.sleep(seconds)
        return f"freeze {part}"

    def _arm(self, _):
        (self.fault_folder / self.random.choice(get_args(FaultPoint))).touch()
        return "fault point"
