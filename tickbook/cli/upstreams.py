"""An upstream schedule as `--after` takes it: `rollup,lookback=7d,ignore-paused`."""

import re

from tickbook.cli.output import Json
from tickbook.core.timing.durations import format_duration, read_duration

_LAST_SETTING = re.compile(
    r",\s*(?:lookback=(?P<lookback>[^,]*)|lookback.seconds=(?P<seconds>\d{1,20})|ignore.paused)\s*$",
    re.IGNORECASE,
)


def read_upstream(text: str) -> Json:
    """The settings are read from the end, since a name may have commas too."""
    upstream: Json = {}
    while found := _LAST_SETTING.search(text):
        if found["seconds"]:
            upstream["lookback_seconds"] = int(found["seconds"])
        elif found["lookback"] is not None:
            upstream["lookback_seconds"] = read_duration(found["lookback"], "--after")
        else:
            upstream["ignore_paused"] = True
        text = text[: found.start()]
    return {"schedule": text} | upstream


def write_upstream(upstream: Json) -> str:
    parts = [upstream["schedule"]]
    if seconds := upstream["lookback_seconds"]:
        parts.append(f"lookback={format_duration(seconds)}")
    if upstream["ignore_paused"]:
        parts.append("ignore-paused")
    return ",".join(parts)
