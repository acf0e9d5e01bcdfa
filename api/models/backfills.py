"""Backfills, as they are read."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from api.models.replies import Reply, UpstreamWindow
from tickbook.core.entries import EntryState


class Blocker(UpstreamWindow):
    state: EntryState | None = Field(description="Null for time outside the upstream's journal.")
    reason: str | None


class Part(Reply):
    """What one schedule runs."""

    id: str | None
    state: Literal["PLANNED", "RUNNING", "DONE", "CANCELLED"]
    from_: datetime = Field(alias="from")
    to: datetime
    concurrency: int
    batch: int
    total: int
    started: int = 0
    succeeded: int = 0
    failed: int = 0
    entries: int | None = Field(
        None, description="How many windows it runs. This and the rest are given when it starts."
    )
    holes: int | None = Field(None, description="Of those, how many are holes already.")
    history: int | None = Field(None, description="How many lie before the journal's start.")
    paused: int | None = Field(None, description="How many are cut from paused time.")
    redone: int | None = Field(None, description="How many are covered, and become stale.")
    manual_runs: int | None = Field(None, description="0, since history is run as entries.")
    estimated_cost_micros: int | None = Field(None, description="By its latest successful runs.")
    max_cost_micros: int | None = None
    blocked_by: Blocker | None = Field(
        None, description="An upstream window that it waits for, and that nothing is going to run."
    )


class Follower(Part):
    schedule_id: str
    schedule_name: str


class Backfill(Part):
    downstream: list[Follower] = Field(
        [], description="The dependants that follow it, each after its own upstreams."
    )
    settled: bool = Field(False, description="It and its followers have all ended, or are blocked.")
