"""How long before its tick a run is submitted. Leads differ by schedule, to spread the work."""

import zlib
from datetime import timedelta

SHORTEST, USUALLY_LONGEST = timedelta(seconds=5), timedelta(seconds=30)
LONGEST = timedelta(minutes=10)
_MORE_PER_THOUSAND = timedelta(minutes=1)
"""A small machine submits a thousand runs in this time, even if it must replay their workflows."""


def lead_of(schedule_id: str, longest: timedelta = USUALLY_LONGEST) -> timedelta:
    share = zlib.crc32(schedule_id.encode()) / 2**32
    return SHORTEST + (longest - SHORTEST) * share


def usual_lead(crowd: int) -> timedelta:
    """A crowd that ticks every minute needs all of it but the 20 seconds in which it is sealed."""
    return timedelta(seconds=40) if crowd > 500 else USUALLY_LONGEST


def longest_lead(crowd: int, window: timedelta, usual: timedelta) -> timedelta:
    """Past a thousand schedules, which may all share a tick, submitting begins sooner still.

    It leaves the first half of the window to the runs of the tick before.
    """
    wanted = USUALLY_LONGEST + (crowd - 1) // 1000 * _MORE_PER_THOUSAND
    return max(usual, min(wanted, window / 2, LONGEST))
