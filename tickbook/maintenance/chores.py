"""Lists the chores that every worker does beside its runs, and repeats each at its own interval.

Each chore is safe to run on all workers at once.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

import structlog
from temporalio.client import Client
from temporalio.service import RPCError

from tickbook.maintenance import heartbeat, notices, retention
from tickbook.maintenance.garbage import OldGarbage
from tickbook.maintenance.liveness import Liveness
from tickbook.maintenance.redelivery import Redelivery
from tickbook.maintenance.revival import Revival
from tickbook.maintenance.wakeups import Wakeups
from tickbook.runner.runner import Runner
from tickbook.service import Service
from tickbook.store import runners
from tickbook.store.database import UNAVAILABLE
from tickbook.temporal.client import log_level_of
from tickbook.temporal.signals import Signals

log = structlog.get_logger()


async def do_chores(
    service: Service, client: Client, signals: Signals, runner: Runner, wakeups: Wakeups
) -> None:
    redelivery = Redelivery(service.pool, signals, runner)
    chores: dict[str, tuple[float, Callable[[], Awaitable[None]]]] = {
        "liveness": (runners.HEARTBEAT_SECONDS, Liveness(service.pool, runner).beat),
        "redeliver commands": (0.5, redelivery.commands),
        "redeliver claims": (0.5, redelivery.claims),
        "overlaps": (0.5, redelivery.overlaps),
        "redeliver ticks": (30, redelivery.ticks),
        "redeliver wakeups": (2, wakeups.redeliver),
        "revival": (5, Revival(service.pool, client, signals).start_missing),
        "stop cancelled runs": (0.25, runner.stop_cancelled),
        "stop disowned runs": (runners.HEARTBEAT_SECONDS, runner.stop_disowned),
        "adopt remote runs": (runners.HEARTBEAT_SECONDS, runner.adopt_remote),
        "tidy": (60, runner.tidy),
        "garbage": (10, OldGarbage(runner.is_near_a_launch).collect_if_grown),
        "notices": (1, partial(notices.start_sending, service, client)),
        "expire": (60, partial(retention.expire, service)),
        "prune": (3600, partial(retention.prune, service.pool)),
    }
    if service.settings.heartbeat_url:
        chores["heartbeat"] = (60, partial(heartbeat.send, service, client))
    await asyncio.gather(*(_repeat(name, *each) for name, each in chores.items()))


async def _repeat(name: str, seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await chore()
        except (*UNAVAILABLE, RPCError) as error:
            log.log(log_level_of(error), "chore put off", chore=name, error=repr(error))
            await asyncio.sleep(min(seconds, 2))
        except Exception:
            log.exception("chore failed", chore=name)
            await asyncio.sleep(max(seconds, 10))
        else:
            await asyncio.sleep(seconds)
