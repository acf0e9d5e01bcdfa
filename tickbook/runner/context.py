"""What all the runs of one runner share."""

from functools import partial
from pathlib import Path

from tickbook.core.runs import Report, Start
from tickbook.executors.local.environments import Environments
from tickbook.executors.local.keeper import Keeper
from tickbook.executors.local.sandbox.policy import Sandbox
from tickbook.executors.local.sweeper import Sweeper
from tickbook.runner.announcing import Announcer
from tickbook.runner.batcher import Batcher
from tickbook.runner.plan import Planner
from tickbook.runner.slots import Slots
from tickbook.service import Service
from tickbook.sources.scripts import ScriptCache
from tickbook.store import claims, run_files
from tickbook.temporal.signals import Signals


class Context:
    def __init__(
        self,
        service: Service,
        runner_id: str,
        signals: Signals,
        keeper: Keeper,
        sandbox: Sandbox | None,
    ) -> None:
        folder, pool = service.home.runner, service.pool
        self.service = service
        self.runner_id = runner_id
        self.announcer = Announcer(signals)
        self.sweeper = Sweeper(self.announcer.is_behind)
        self.keeper = keeper
        self.runs: Path = folder / "runs"
        self.cache = ScriptCache(folder / "scripts", pool)
        self.planner = Planner(service, sandbox, Environments(folder / "environments", sandbox))
        self.slots = Slots(service.settings.max_running)

        self.take: Batcher[str, dict[str, int]] = Batcher(
            partial(claims.take, pool, runner_id), most=2000
        )
        # Small, so that the first of a burst start while the rest are being claimed.
        self.launch: Batcher[tuple[str, Start], set[str]] = Batcher(
            partial(claims.launch, pool, runner_id), most=50
        )
        self.report: Batcher[tuple[str, Report], None] = Batcher(
            partial(claims.report, pool, runner_id), most=200
        )
        self.say_waiting: Batcher[tuple[str, str], None] = Batcher(
            partial(claims.say_waiting, pool), most=200
        )
        self.append_log: Batcher[run_files.LogPart, None] = Batcher(
            partial(run_files.append_logs, pool), most=50
        )
