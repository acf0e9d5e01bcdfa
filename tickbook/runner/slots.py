"""Limits how many runs a worker has running, and shares that limit fairly among schedules."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field


@dataclass(eq=False)
class Slot:
    schedule_id: str
    scheduled: bool
    granted: asyncio.Event = field(default_factory=asyncio.Event)


class Slots:
    """A free slot goes to the schedule with the fewest runs, then to a tick, then to the oldest.

    A quarter of the slots are for ticks alone, so that a backfill cannot starve them.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._size_unscheduled = max(1, size * 3 // 4)
        self._running: Counter[str] = Counter()
        self._total = self._unscheduled = 0
        self._waiting: list[Slot] = []

    @property
    def is_full(self) -> bool:
        return self._total >= self.size

    def ask(self, schedule_id: str, *, scheduled: bool) -> Slot:
        slot = Slot(schedule_id, scheduled)
        if self._has_room_for(slot):
            self._grant(slot)
        else:
            self._waiting.append(slot)
        return slot

    def occupy(self, schedule_id: str) -> Slot:
        """An adopted run is already running, so it gets a slot even past the limit."""
        slot = Slot(schedule_id, scheduled=True)
        self._grant(slot)
        return slot

    def give_back(self, slot: Slot) -> None:
        if not slot.granted.is_set():
            self._waiting.remove(slot)
            return
        self._count(slot, -1)
        while eligible := [other for other in self._waiting if self._has_room_for(other)]:
            first = min(eligible, key=lambda s: (self._running[s.schedule_id], not s.scheduled))
            self._waiting.remove(first)
            self._grant(first)

    def _has_room_for(self, slot: Slot) -> bool:
        share_left = slot.scheduled or self._unscheduled < self._size_unscheduled
        return share_left and not self.is_full

    def _grant(self, slot: Slot) -> None:
        self._count(slot, +1)
        slot.granted.set()

    def _count(self, slot: Slot, change: int) -> None:
        self._total += change
        self._unscheduled += 0 if slot.scheduled else change
        self._running[slot.schedule_id] += change
        if not self._running[slot.schedule_id]:
            del self._running[slot.schedule_id]
