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


def longest_lead(schedule_count: int, window: timedelta) -> timedelta:
    """Many schedules may share one tick, so the more there are, the sooner submitting begins.

    Past 500, schedules that tick every minute need all of the minute but the 20 seconds in which
    their ends are signed. Any longer lead leaves half of the window to the tick before.
    """
    least = timedelta(seconds=40) if schedule_count > 500 else USUALLY_LONGEST
    wanted = USUALLY_LONGEST + (schedule_count - 1) // 1000 * _MORE_PER_THOUSAND
    return max(least, min(wanted, window / 2, LONGEST))
