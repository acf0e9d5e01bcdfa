"""The keeper's process. `lifecycle` starts it, with a listening socket and the folder's lock."""

import math
import os
import signal
import socket
import struct
import sys
import time
from contextlib import suppress

from tickbook.executors.local.keeper import guardian, tree
from tickbook.executors.local.keeper.children import Children
from tickbook.executors.local.keeper.link import Link
from tickbook.executors.local.keeper.loop import Loop
from tickbook.executors.local.keeper.pacing import Pacer
from tickbook.executors.local.keeper.protocol import VERSION, Launch, Message
from tickbook.executors.local.keeper.script import Script
from tickbook.executors.local.sandbox import kernel

_FIRST_WORKER_SECONDS = 10
_UNCOLLECTED_SECONDS = 24 * 3600
_WORKER_LOST = "worker_lost: the worker was gone or frozen for too long, so the script was ended"


class Daemon:
    def __init__(self, listener: socket.socket) -> None:
        self.loop = Loop()
        self.children = Children()
        self._listener = listener
        self._pacer = Pacer()
        self._scripts: dict[str, Script] = {}
        self._unended: set[Script] = set()
        """This includes forgotten scripts, until their processes are gone."""
        self._worker: Link | None = None
        self._lease_ends_at = math.inf
        self._expecting_worker = True
        self._ending = False
        listener.setblocking(False)
        self.loop.watch(listener.fileno(), self._accept)

    def serve(self) -> None:
        last_needed = time.monotonic()
        wait = 0.0
        while not self._ending or self._unended:
            self.loop.turn(wait)
            wait = min(self._enforce_lease(), self._pacer.advance(), _FIRST_WORKER_SECONDS)
            if self._worker:
                if not self._pacer.in_burst:
                    self._worker.report()
                self._worker.flush()
                if self._worker.can_report and not self._pacer.in_burst:
                    wait = 0
            if self._worker or self._unended:
                last_needed = time.monotonic()
            elif time.monotonic() >= last_needed + self._idle_seconds():
                return

    def end(self) -> None:
        self._ending = True
        self._stop_all("keeper_lost", "Tickbook was shut down")

    def script_has_news(self, script: Script) -> None:
        if script.ending:
            self._unended.discard(script)
        if self._worker:
            self._worker.note_news(script)

    def memory_check_seconds(self) -> float:
        """Checks get rarer with many scripts, so that they take a small share of one core."""
        return max(0.2, 0.004 * len(self._unended))

    def _enforce_lease(self) -> float:
        """End all scripts if the worker's lease has run out. Returns the seconds left of it."""
        if time.monotonic() >= self._lease_ends_at:
            self._lease_ends_at = math.inf
            self._stop_all(_WORKER_LOST)
        return self._lease_ends_at - time.monotonic()

    def _stop_all(self, why: str, detail: str = "") -> None:
        for script in list(self._unended):
            script.stop(why, detail)

    def _idle_seconds(self) -> float:
        """How long to stay with no worker and no running script."""
        if self._scripts:
            return _UNCOLLECTED_SECONDS
        return _FIRST_WORKER_SECONDS if self._expecting_worker else 0

    def _accept(self) -> None:
        with suppress(OSError):
            connection = self._listener.accept()[0]
            if _is_from_a_script(connection):
                connection.close()
            else:
                Link(self.loop, connection, self._hear, self._hung_up)

    def _hear(self, link: Link, message: Message) -> None:
        match message:
            case ["end"]:
                self.end()
            case ["attach", _]:
                self._attach(link)
            case ["lease", seconds] if link is self._worker:
                self._lease_ends_at = time.monotonic() + seconds
            case ["stage", key, name, launch] if link is self._worker:
                script = self._scripts[key] = Script(self, key, name, Launch.decode(launch))
                self._unended.add(script)
                link.follow(script)
                if self._ending:
                    self.end()
            case [verb, str(key), *details] if link is self._worker and key in self._scripts:
                self._carry_out(self._scripts[key], [verb, *details])

    def _carry_out(self, script: Script, order: Message) -> None:
        match order:
            case ["release"]:
                script.released_at = time.time()
                self._pacer.release(script)
            case ["stop", why]:
                script.stop(why)
            case ["confirm", offset]:
                script.log.confirm(offset)
                self.script_has_news(script)
            case ["forget"]:
                self._forget(script)

    def _attach(self, link: Link) -> None:
        # Workers exclude each other with a lock, so the earlier one is dead. Its last messages
        # still count.
        if earlier := self._worker:
            while earlier.receive():
                pass
            earlier.close()
        self._worker = link
        self._expecting_worker = False
        scripts = self._scripts.values()
        link.send("hello", VERSION, [[each.key, each.name, each.released_at] for each in scripts])
        for script in scripts:
            link.follow(script)
            link.note_news(script)

    def _hung_up(self, link: Link) -> None:
        if link is self._worker:
            self._worker = None
            for script in [each for each in self._scripts.values() if not each.released_at]:
                self._forget(script)

    def _forget(self, script: Script) -> None:
        del self._scripts[script.key]
        if self._worker:
            self._worker.unfollow(script)
        script.stop("forgotten", grace=False)


def _is_from_a_script(connection: socket.socket) -> bool:
    """Before ABI 9, Landlock lets a script reach this socket and so start unconfined commands."""
    if sys.platform != "linux":
        return False
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return tree.may_descend_from(os.getpid(), struct.unpack("3i", credentials)[0])


def main() -> None:
    listener, lock = socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2])
    listener.set_inheritable(False)
    os.set_inheritable(lock, False)
    if os.fork():  # Ending the worker's process tree must not reach the keeper.
        os._exit(0)
    _reset_signals()
    if sys.platform == "linux":
        guardian.fork()
        kernel.adopt_orphans()
        # The thread that starts a script is in the script's sandbox for a moment.
        kernel.forbid_tracing()
    daemon = Daemon(listener)
    signalled, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
    for number in (signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)

    def on_signals() -> None:
        if signal.SIGTERM in signalled.recv(4096):
            daemon.end()
        daemon.children.reap()

    daemon.loop.watch(signalled.fileno(), on_signals)
    daemon.serve()


def _reset_signals() -> None:
    """Scripts would otherwise inherit what the worker ignored or blocked, as under `nohup`."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # Python ignores these two itself, and restores them in its children.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


if __name__ == "__main__":
    main()
