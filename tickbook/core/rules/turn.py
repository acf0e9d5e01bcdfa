"""One decision in the making."""

import hashlib
from base64 import b32encode
from datetime import datetime, timedelta
from typing import Any

from tickbook.core.commands import Answer
from tickbook.core.events import SCHEDULER, AttemptOpened, Event
from tickbook.core.evolve import evolve
from tickbook.core.facts import Closing, Decision, Facts
from tickbook.core.runs import Attempt, Cause, Claim, EndState, Trigger, never_started
from tickbook.core.state import State
from tickbook.core.values import Window

GRACE = timedelta(seconds=2)
"""A tick that is served within this is on time. Past it, the catch-up policy applies."""
MAX_ACTIVE_RUNS = 250


class Turn:
    def __init__(self, schedule_id: str, state: State, facts: Facts) -> None:
        self.schedule_id = schedule_id
        self.state = state
        self.facts = facts
        self.now = facts.now
        self.claims = dict(facts.claims)
        self.events: list[Event] = []
        self.answers: list[Answer] = []
        self.closings: list[Closing] = []
        self.look_again = False
        self.wake_at: datetime | None = None

    @property
    def ahead(self) -> Attempt | None:
        """The run that waits for its tick. No entry may follow its own while it does."""
        return next((run for run in self.state.active.values() if self.claims[run.id].ahead), None)

    @property
    def full(self) -> bool:
        return len(self.state.active) >= MAX_ACTIVE_RUNS

    def waiting_runs(self) -> list[Attempt]:
        return [run for run in self.state.active.values() if self.claims[run.id].waiting]

    def record(self, event: Event) -> None:
        self.events.append(event)
        self.state = evolve(self.state, event)

    def open(
        self,
        trigger: Trigger,
        cause: Cause,
        window: Window | None,
        not_before: datetime,
        actor: str = SCHEDULER,
        **details: Any,
    ) -> Attempt:
        # The time keeps ids apart when a restored journal reuses sequence numbers.
        seed = f"{self.schedule_id} {self.state.seq} {self.now.isoformat()}".encode()
        run = Attempt(
            id="run_" + b32encode(hashlib.sha256(seed).digest()).decode()[:20].lower(),
            trigger=trigger,
            cause=cause,
            epoch=self.state.epoch,
            window=window,
            not_before=not_before,
            pool=self.state.terms.policy.pool,
            job=self.state.terms.job,
            **details,
        )
        self.claims[run.id] = Claim(stage="offered", ahead=run.ahead)
        self.record(AttemptOpened(at=self.now, actor=actor, run=run))
        return run

    def close(self, run: Attempt, state: EndState, reason: str, *, waited: bool = False) -> None:
        """Race the runner for a waiting run. The next facts say who won."""
        report = never_started(state, reason, self.now, waited=waited)
        ahead = self.claims[run.id].ahead
        self.closings.append(Closing(run_id=run.id, only_if_ahead=ahead, report=report))
        self.look_again = True

    def wake(self, moment: datetime) -> None:
        self.wake_at = min(moment, self.wake_at or moment)

    def decision(self) -> Decision:
        # While commands are still being read, one of them may yet recall an offered run.
        waiting = [] if self.look_again else self.waiting_runs()
        return Decision(
            events=self.events,
            answers=self.answers,
            closings=self.closings,
            submissions=[run for run in waiting if self.claims[run.id].stage == "offered"],
            look_again=self.look_again,
            wake_at=self.wake_at,
        )
