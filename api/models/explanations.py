"""Why a window is or is not covered."""

from datetime import datetime

from pydantic import Field

from api.models.replies import Entry, Reply, Run


class ExplainedEntry(Entry):
    runs: list[Run] = Field(description="Its latest attempts, oldest first.")


class Explanation(Reply):
    """One schedule over one range: the window that was asked about, or what a dependant needs."""

    schedule_id: str
    schedule_name: str
    from_: datetime = Field(alias="from")
    to: datetime
    covered: bool
    covered_until: datetime = Field(description="The range is covered from its start to here.")
    journal_start: datetime | None
    journal_end: datetime | None
    entry_count: int = Field(description="How many entries touch the range.")
    entries: list[ExplainedEntry] = Field(
        description="A few of them: the first that are not covered, and then the newest."
    )
    late_runs: list[Run] = Field(
        [], description="Recent incremental runs that delivered late items dated within the range."
    )
    inputs: list["Explanation"] = []
    inputs_left_out: int = Field(
        0, description="How many were explained earlier in this reply, or would make it too long."
    )
