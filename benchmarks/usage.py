"""What a running stack uses, and how far it has come."""

import time
from collections import Counter
from contextlib import suppress

import psutil

from tests.support.servers import sql

RECORDED = "SELECT count(*) FROM runs WHERE state = 'SUCCEEDED'"
_PARTS = ("postgres", "temporal", "worker", "api")


def _by_part(stack, measure):
    """`other` is the supervisor, the keeper and what the keeper holds."""
    leaders = {stack.pid(part): part for part in _PARTS}
    totals = Counter()
    for process in stack.processes():
        with suppress(psutil.NoSuchProcess):
            parent = leaders.get(process.ppid())
            part = leaders.get(process.pid) or (parent if parent == "postgres" else "other")
            totals[part] += measure(process)
    return totals


def memory_mib(stack):
    """Proportional set size, so that shared pages count once."""
    totals = _by_part(stack, lambda process: process.memory_full_info().pss / 2**20)
    return {"all": round(totals.total())} | {part: round(size) for part, size in totals.items()}


def cpu_seconds(stack):
    """Processor time by part, including ended children such as PostgreSQL's sessions."""
    return _by_part(stack, lambda process: sum(process.cpu_times()[:4]))


def machine_cpu_seconds():
    """All that the machine has spent, which includes the scripts and the kernel's own threads."""
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + times.irq + times.softirq


def stored_bytes(database_url):
    """The size of the database's files, with their indexes and all the free room in them."""
    sql(database_url, "VACUUM")
    return sql(database_url, "SELECT pg_database_size(current_database())")[0][0]


def query(stack, statement, *values):
    return sql(stack.database_url, statement, *values)[0][0]


def recorded_after(stack, load, number, before):
    """Seconds from the tick until each of its runs had the receipt of its end."""
    while time.time() < load.tick(number + 1) - 1:
        if query(stack, RECORDED) >= before + load.count:
            return time.time() - load.tick(number)
        time.sleep(0.5)
    return float("inf")
