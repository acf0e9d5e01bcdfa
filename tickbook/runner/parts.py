"""The objects that all the runs of one runner share."""

from functools import partial
from itertools import chain

from tickbook.core.runs import Report
from tickbook.runner.announcing import Announcer
from tickbook.runner.executor import Executor
from tickbook.runner.pool_line import PoolLine
from tickbook.runner.slots import Slots
from tickbook.runner.spec import SpecLoader
from tickbook.service import Service
from tickbook.store import claims, run_files
from tickbook.store.batcher import Batcher


class RunnerParts:
    def __init__(self, service: Service, runner_id: str, announcer: Announcer, executor: Executor):
        self.service = service
        self.runner_id = runner_id
        self.announcer = announcer
        self.executor = executor
        self.specs = SpecLoader(service)
        self.slots = Slots(service.settings.max_running)
        self.pool_line = PoolLine(service.pool, runner_id)

        pool = service.pool
        self.hold: Batcher[list[str], set[str]] = Batcher(
            lambda lists: claims.hold(pool, runner_id, [*chain(*lists)]), most=200
        )
        self.take: Batcher[str, dict[str, int]] = Batcher(
            partial(claims.take, pool, runner_id), most=2000
        )
        # These batches are small, so that the first runs of a burst need not wait for the last.
        self.launch: Batcher[claims.Launch, dict[str, claims.Admission]] = Batcher(
            service.witness.counting(claims.launch), most=50
        )
        self.report: Batcher[tuple[str, Report], None] = Batcher(
            service.witness.counting(claims.report), 200, announcer.is_overloaded
        )
        self.say_waiting: Batcher[tuple[str, str], None] = Batcher(
            partial(claims.say_waiting, pool), most=200
        )
        self.append_log: Batcher[run_files.LogPart, None] = Batcher(
            partial(run_files.append_logs, pool), most=50
        )
