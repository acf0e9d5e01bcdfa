"""Looking at, and signalling, the processes that descend from another."""

import os
from collections.abc import Iterable
from contextlib import suppress

import psutil

CHEAP_TO_WALK = os.access(f"/proc/self/task/{os.getpid()}/children", os.R_OK)
"""Whether the system lists a process's children. Elsewhere every process has to be looked at."""


def descendants(pid: int) -> list[int]:
    """The living ones, each after its parent."""
    if not CHEAP_TO_WALK:
        return _search(pid)
    found = _children(pid)
    for child in found:
        found += _children(child)
    return [child for child in found if _state(child) not in b"ZX"]


def is_working(pid: int) -> bool:
    """Whether it or a descendant wants the CPU or the disk. False where that is dear to learn."""
    return CHEAP_TO_WALK and (_state(pid) in b"RD" or any(map(is_working, _children(pid))))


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


def _children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")  # noqa: PTH208 (pathlib triples the cost)
    except OSError:
        return []
    listings = (_read(f"/proc/{pid}/task/{thread}/children") for thread in threads)
    return [int(child) for listing in listings for child in listing.split()]


def _state(pid: int) -> bytes:
    return _read(f"/proc/{pid}/stat").rpartition(b") ")[2][:1] or b"X"


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall()
    except OSError:
        return b""


def _search(leader: int) -> list[int]:
    """Orphans have lost their ancestry, but unless they left its session they are found by it."""
    found: dict[int, psutil.Process] = {}
    with suppress(psutil.Error):
        found = {child.pid: child for child in psutil.Process(leader).children(recursive=True)}
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if pid not in (0, leader) and os.getsid(pid) == leader:
                found.setdefault(pid, psutil.Process(pid))
    living = []
    for pid, process in found.items():
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                living.append(pid)
    return living
