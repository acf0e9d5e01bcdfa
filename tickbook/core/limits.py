"""The stated limits. Input past one is refused with an error that names it."""

KIB = 1024
MIB = 1024 * KIB
TEN_YEARS_SECONDS = 3660 * 86400

INPUT_BYTES = 1 * MIB
INPUT_DEPTH = 64
ARGS_BYTES = 128 * KIB
SCRIPT_BYTES = 512 * MIB
OUTPUT_BYTES = 256 * MIB
OUTPUT_DEPTH = 128
WINDOWS_AT_ONCE = 1_000_000
"""How many windows one command may add to a journal or make stale."""
LATE_WINDOWS = 500
"""How many separate spans of late items a receipt lists. Past that, the nearest are joined."""
UPSTREAMS = 100
"""How many schedules one schedule's `after` may name."""
PIPELINE_DEPTH = 100
"""How many schedules may wait for each other in a chain."""
BATCH_WINDOWS = 10_000
REMEMBERED_IDS = 5_000_000
LOG_END_BYTES = 8 * MIB
"""How much of a log is kept at each of its two ends."""


def size_in_words(size_bytes: int) -> str:
    return f"{size_bytes // MIB} MiB" if size_bytes >= MIB else f"{size_bytes // KIB} KiB"
