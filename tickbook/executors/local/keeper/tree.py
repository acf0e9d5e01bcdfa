"""Looking at, and signalling, the processes that descend from another."""

import os
from collections.abc import Iterable
from contextlib import suppress

import psutil

CHEAP_TO_WALK = os.access(f"/proc/self/task/{os.getpid()}/children", os.R_OK)
"""Whether the system lists a process's children. Elsewhere every process has to be looked at."""


def with_descendants(pids: list[int]) -> list[int]:
    """The living ones among these processes and their descendants, each after its parent."""
    found = list(pids)
    for pid in found:
        found += children(pid)
    return [pid for pid in found if _state(pid) not in b"ZX"]


def is_working(pid: int) -> bool:
    """Whether it or a descendant wants the CPU or the disk. False where that is costly to learn."""
    return CHEAP_TO_WALK and (_state(pid) in b"RD" or any(map(is_working, children(pid))))


def may_descend_from(ancestor: int, pid: int) -> bool:
    """Also true of a process that has ended, whose parent can no longer be known."""
    while pid and pid != ancestor:
        if not (status := _status(pid)):
            return True
        pid = int(status[1])
    return pid == ancestor


def holding(pipe: int, pids: list[int]) -> list[int]:
    """Those that have the pipe open, or all of them where the system does not tell."""
    name = f"pipe:[{os.fstat(pipe).st_ino}]"

    def holds(pid: int) -> bool:
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
            return any(os.readlink(each) == name for each in descriptors)
        return False

    return list(filter(holds, pids)) or pids


def names(pids: list[int]) -> str:
    found = set()
    for pid in pids:
        with suppress(psutil.Error):
            found.add(psutil.Process(pid).name())
    return ", ".join(sorted(found)) or "a process"


def send(signal: int, pids: Iterable[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal)


def uses_more_than(limit_bytes: int, pids: list[int]) -> bool:
    # Resident sizes are quick to read, but count a page once for each process that shares it.
    return all(sum(size(pid) for pid in pids) > limit_bytes for size in (_resident, _own_share))


def _resident(pid: int) -> int:
    try:
        return psutil.Process(pid).memory_info().rss
    except psutil.Error:
        return 0


def _own_share(pid: int) -> int:
    try:
        memory = psutil.Process(pid).memory_full_info()
    except psutil.Error:
        return _resident(pid)
    return getattr(memory, "pss", memory.uss)


def children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    listings = (_read(f"/proc/{pid}/task/{thread}/children") for thread in threads)
    return [int(child) for listing in listings for child in listing.split()]


def children_of_main_thread() -> list[int]:
    """Linux gives a process's orphans to its main thread, so its other threads need no look."""
    return list(map(int, _read(f"/proc/self/task/{os.getpid()}/children").split()))


def _state(pid: int) -> bytes:
    return (_status(pid) or [b"X"])[0]


def _status(pid: int) -> list[bytes]:
    """Its state, its parent's id and the rest, or nothing if it is gone."""
    return _read(f"/proc/{pid}/stat").rpartition(b") ")[2].split(maxsplit=2)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def search(leader: int) -> list[int]:
    """A session's living processes and its leader's descendants, where walking is not cheap."""
    found: dict[int, psutil.Process] = {}
    with suppress(psutil.Error):
        found = {child.pid: child for child in psutil.Process(leader).children(recursive=True)}
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if pid and os.getsid(pid) == leader:
                found.setdefault(pid, psutil.Process(pid))
    living = []
    for pid, process in found.items():
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                living.append(pid)
    return living
