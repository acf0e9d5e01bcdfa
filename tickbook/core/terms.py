"""A schedule's settings as its journal knows them. Anything large or private is a digest."""

from datetime import datetime, timedelta
from typing import Literal

from tickbook.core.timing.ticks import Timing
from tickbook.core.values import StrictValue, Window, sparse

CatchUp = Literal["latest", "all", "none"]
Windows = Literal["cut", "whole"]


class Job(StrictValue):
    """What a run does. Any change to it starts an epoch."""

    script: str
    """The script's URI, or `command:` and a command's id."""
    recipe_sha256: str
    """Names the stored recipe: definition, saved workflow, inputs, runtime and dependencies."""
    run_as: str
    region: str
    timeout_seconds: int
    max_cost_micros: int | None = None
    incremental: bool = False
    reads_s3: bool = False


class Policy(StrictValue):
    """When runs start, and over which windows. A change to it starts no epoch."""

    skip_if_running: bool = True
    catch_up: CatchUp = "latest"
    delay_seconds: int = 0
    retries: int = 0
    retry_backoff_seconds: int = 30
    auto_recover: bool = False
    pause_after_failures: int | None = None
    windows: Windows = sparse("cut")
    cover_from: datetime | None = sparse(None)
    pool: str | None = sparse(None)
    deadline_seconds: int | None = sparse(None)

    @property
    def delay(self) -> timedelta:
        return timedelta(seconds=self.delay_seconds)

    @property
    def deadline(self) -> timedelta | None:
        return timedelta(seconds=self.deadline_seconds) if self.deadline_seconds else None


class Edge(StrictValue):
    """One upstream schedule, and how much of its time a window needs."""

    schedule_id: str
    lookback_seconds: int = 0
    ignore_paused: bool = False

    @property
    def lookback(self) -> timedelta:
        return timedelta(seconds=self.lookback_seconds)

    def needed_for(self, window: Window) -> Window:
        return Window(start=window.start - self.lookback, end=window.end)

    def affected_by(self, changed: Window) -> Window:
        """A window needs some of the upstream's `changed` time if it overlaps this."""
        return Window(start=changed.start, end=changed.end + self.lookback)


class Terms(StrictValue):
    name: str
    timing: Timing | None
    """None for a direct run, whose journal holds that one run."""
    job: Job
    after: list[Edge] = sparse([])
    policy: Policy = Policy()
    notify_sha256: str | None = None
    """Gives a change of addresses a receipt without putting them in one."""

    @property
    def whole(self) -> bool:
        """Whether every window runs from one tick to the next, whatever happens in between."""
        return self.policy.windows == "whole"

    @property
    def exclusive(self) -> bool:
        """Whether the runs that the schedule starts by itself must not overlap."""
        return self.policy.skip_if_running or self.job.incremental

    def start_an_epoch_after(self, before: "Terms") -> bool:
        return (self.timing, self.job, self.after) != (before.timing, before.job, before.after)


class PositionChange(StrictValue):
    watermark: datetime | None
    """None leaves the watermark where it is."""
    clear_ids: bool
