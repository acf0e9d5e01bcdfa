"""The keeper's process. `lifecycle` starts it, with a listening socket and the folder's lock."""

import os
import resource
import signal
import socket
import sys
import time
from contextlib import suppress

from tickbook.executors.local.keeper.job import Job
from tickbook.executors.local.keeper.link import Link
from tickbook.executors.local.keeper.loop import Loop
from tickbook.executors.local.keeper.pacing import Pacer
from tickbook.executors.local.keeper.protocol import VERSION, Launch, Message

_FIRST_WORKER_SECONDS = 10
_UNCOLLECTED_SECONDS = 24 * 3600
_OPEN_FILES = (65_536, 10_240)  # macOS may refuse the first


class Daemon:
    def __init__(self, listener: socket.socket, open_files: int) -> None:
        self.loop = Loop()
        self._listener = listener
        self._pacer = Pacer(open_files)
        self._jobs: dict[str, Job] = {}
        self._unended: set[Job] = set()
        """Forgotten jobs too, until their processes are gone."""
        self._worker: Link | None = None
        self._expecting_worker = True
        self._ending = False
        listener.setblocking(False)
        self.loop.watch(listener.fileno(), self._accept)

    def serve(self) -> None:
        last_needed = time.monotonic()
        wait = 0.0
        while not self._ending or self._unended:
            self.loop.turn(wait)
            wait = min(self._pacer.advance(), _FIRST_WORKER_SECONDS)
            if self._worker:
                if not self._pacer.hushed:
                    self._worker.report()
                self._worker.flush()
                if self._worker.can_report and not self._pacer.hushed:
                    wait = 0
            if self._worker or self._unended:
                last_needed = time.monotonic()
            elif time.monotonic() >= last_needed + self._patience():
                return

    def end(self) -> None:
        self._ending = True
        for job in list(self._unended):
            job.stop("keeper_lost", "Tickbook was shut down")

    def job_is_over(self, job: Job) -> None:
        self._pacer.retire(job)

    def job_has_news(self, job: Job) -> None:
        if job.ending:
            self._unended.discard(job)
        if self._worker:
            self._worker.note_news(job)

    def memory_check_seconds(self) -> float:
        """Rarer with many scripts, so that checking them all takes a small share of one core."""
        return max(0.2, 0.004 * len(self._unended))

    def _patience(self) -> float:
        if self._jobs:
            return _UNCOLLECTED_SECONDS
        return _FIRST_WORKER_SECONDS if self._expecting_worker else 0

    def _accept(self) -> None:
        with suppress(OSError):
            Link(self.loop, self._listener.accept()[0], self._hear, self._hung_up)

    def _hear(self, link: Link, message: Message) -> None:
        match message:
            case ["end"]:
                self.end()
            case ["attach", version]:
                self._attach(link, version)
            case ["stage", key, name, launch] if link is self._worker:
                job = self._jobs[key] = Job(self, key, name, Launch(**launch))
                self._unended.add(job)
                link.follow(job)
                self._pacer.stage(job)
                if self._ending:
                    self.end()
            case [verb, str(key), *details] if link is self._worker and key in self._jobs:
                self._obey(self._jobs[key], [verb, *details])

    def _obey(self, job: Job, order: Message) -> None:
        match order:
            case ["release"]:
                job.released_at = time.time()
                self._pacer.release(job)
            case ["stop", why]:
                job.stop(why)
            case ["confirm", offset]:
                job.log.confirm(offset)
                self.job_has_news(job)
            case ["forget"]:
                self._forget(job)

    def _attach(self, link: Link, version: int) -> None:
        if version != VERSION:
            link.send("hello", VERSION, [])
            link.flush()
            return
        # Workers exclude each other with a lock, so the earlier one is dead: hear it out.
        if earlier := self._worker:
            while earlier.receive():
                pass
            earlier.close()
        self._worker = link
        self._expecting_worker = False
        link.send("hello", VERSION, [[j.key, j.name, j.released_at] for j in self._jobs.values()])
        for job in self._jobs.values():
            link.follow(job)
            link.note_news(job)

    def _hung_up(self, link: Link) -> None:
        if link is self._worker:
            self._worker = None
            for job in [job for job in self._jobs.values() if not job.released_at]:
                self._forget(job)

    def _forget(self, job: Job) -> None:
        del self._jobs[job.key]
        if self._worker:
            self._worker.unfollow(job)
        job.stop("forgotten", grace=False)


def main() -> None:
    listener, lock = socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2])
    listener.set_inheritable(False)
    os.set_inheritable(lock, False)
    if os.fork():  # so that ending the worker's process tree doesn't reach the keeper
        os._exit(0)
    _reset_signals()
    daemon = Daemon(listener, _raise_open_files_limit())
    signalled, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGTERM, lambda *_: None)

    def end_on_signal() -> None:
        signalled.recv(64)
        daemon.end()

    daemon.loop.watch(signalled.fileno(), end_on_signal)
    daemon.serve()


def _reset_signals() -> None:
    """Scripts would inherit what the worker ignored or blocked, as under `nohup`."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # Python ignores these two itself, and restores them in its children.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def _raise_open_files_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILES:
        allowed = max(soft, wanted if hard == resource.RLIM_INFINITY else min(wanted, hard))
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return allowed
    return soft


if __name__ == "__main__":
    main()
