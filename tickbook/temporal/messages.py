"""The names and payloads that appear in a history."""

from datetime import datetime

from tickbook.core.entries import Entry
from tickbook.core.events import Event
from tickbook.core.runs import Attempt, Report
from tickbook.core.state import State
from tickbook.core.terms import Job
from tickbook.core.values import Value, sparse
from tickbook.settings import HOME_REGION

SCHEDULE_WORKFLOW = "ScheduleWorkflow"
# Temporal knows these two by the names that they had when all notices were mail.
NOTICE_WORKFLOW = "MailWorkflow"
SEND_NOTICE = "send_mail"

SCHEDULE_QUEUE = "tickbook-v3"
"""A release that changes what a workflow does takes a new queue, and adds the last one to
`OLD_QUEUES`. So no worker ever replays a history that other code has made."""
OLD_QUEUES = ("tickbook", "tickbook-v2")
MAIL_QUEUE = "tickbook-mail"
CHANNEL_QUEUE = "tickbook-channels"

NAME_ATTRIBUTE = "TickbookName"
STATE_ATTRIBUTE = "TickbookState"

RUN_FINISHED = "run-finished"
NUDGE = "nudge"
JOURNAL_QUERY = "journal"
LATEST_ENTRIES = 10
SIGNALS = (
    *("create", "pause", "resume", "edit-epoch", "archive", "restore"),
    *(
        "run-now",
        "rerun-gap",
        "cancel-run",
        "backfill",
        "cancel-backfill",
        "set-position",
        "input-changed",
    ),
    *(RUN_FINISHED, NUDGE),
)


def workflow_id(schedule_id: str) -> str:
    return f"schedule/{schedule_id}"


def region_queue(region: str) -> str:
    """The home region shares the workflows' queue, which lets Temporal skip a dispatch."""
    return SCHEDULE_QUEUE if region == HOME_REGION else f"{SCHEDULE_QUEUE}-region-{region}"


class RunFinished(Value):
    run_id: str
    report: Report
    others: list[str] = []
    """The schedule's other runs that have ended since the last such message."""


class Nudge(Value):
    why: str


class Loaded(Value):
    exists: bool
    state: State | None
    latest: list[Entry]
    rollover_events: int
    searchable: bool
    """Whether the namespace has Tickbook's search attributes."""


class Signed(Value):
    first_seq: int
    events: list[Event]
    submitted: list[str] = sparse([])
    """The runs that the worker has taken on."""


class KnownReceipt(Value):
    schedule_id: str
    seq: int
    seen_at: datetime
    """When the database last had it."""


class Submission(Value):
    schedule_id: str
    job: Job
    runs: list[Attempt]
    """Of that job. There are none if its script is fetched for entries that still wait."""


class Fetched(Value):
    sha256: dict[str, str] = {}
    """By the script's URI, or the command's id."""
    failure: str | None = None


class Submitted(Value):
    host: str | None
    """None if the worker is of another region, or is stopping."""
