"""Why a run could not start."""

import structlog

log = structlog.get_logger()


class StartFailure(Exception):
    """Reads as `code: detail`, which becomes the run's reason."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(as_reason(f"{code}: {detail}"))


def reason_for(error: Exception, run_id: str) -> str:
    """Why the runner could not go on with a run."""
    if isinstance(error, StartFailure):
        return str(error)
    if isinstance(error, OSError):
        return as_reason(f"worker_disk: {error.strerror}")
    log.error("run failed inside the worker", run=run_id, exc_info=error)
    return f"internal_error: {type(error).__name__}; see the worker's log"


def as_reason(text: str) -> str:
    """One short, printable line, whatever a script or a server put in it."""
    return "".join(c if c.isprintable() else "?" for c in " ".join(text[:2000].split()))[:500]
