"""How often a worker reports that it is alive, and what its silence means."""

from datetime import timedelta

HEARTBEAT_SECONDS = 3
LOST_AFTER = timedelta(seconds=40)
ALIVE = "NOT stopped AND seen_at > now() - interval '10 seconds'"
"""A condition on a row of `runners`."""
