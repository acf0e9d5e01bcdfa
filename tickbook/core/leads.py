"""How long before its tick a run is opened, and prepared. Each schedule has its own leads."""

import zlib
from datetime import timedelta

_MINUTE, _HOUR = timedelta(minutes=1), timedelta(hours=1)


def opening_lead(schedule_id: str, window: timedelta) -> timedelta:
    """It is at least a minute, so that a frequent schedule opens each run as the last one ends."""
    return _MINUTE + min(window, _HOUR) / 8 * _share(schedule_id)


def preparing_lead(schedule_id: str) -> timedelta:
    return timedelta(seconds=5 + 25 * _share(schedule_id))


def _share(schedule_id: str) -> float:
    """Spreads the work of the schedules that share a tick."""
    return zlib.crc32(schedule_id.encode()) / 2**32
