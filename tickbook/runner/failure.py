"""Why a run could not start."""


class StartFailure(Exception):
    """Reads as `code: detail`, which becomes the run's reason."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(as_reason(f"{code}: {detail}"))

    @classmethod
    def of(cls, error: "StartFailure | OSError") -> "StartFailure":
        return cls("worker_disk", str(error.strerror)) if isinstance(error, OSError) else error


def as_reason(text: str) -> str:
    """One short, printable line, whatever a script or a server put in it."""
    return "".join(c if c.isprintable() else "?" for c in " ".join(text[:2000].split()))[:500]
