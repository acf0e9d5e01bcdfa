"""What Tickbook needs from a cluster: to start a named job, say how it stands, and remove it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from tickbook.core.values import Value


class Address(Value):
    """Which cluster. It is stored with each run, so a change of settings loses no job."""

    executor: Literal["kubernetes", "ray"]
    namespace: str | None = None
    context: str | None = None
    address: str | None = None
    token_file: Path | None = None


class JobRequest(Value):
    name: str
    command: list[str]
    variables: dict[str, str]
    cpus: float | None
    gpus: int | None
    memory_mib: int | None
    image: str | None
    pod_template: dict[str, Any]


class JobStatus(NamedTuple):
    phase: Literal[
        "pending",
        "running",
        "succeeded",
        "failed",
        "out_of_memory",
        "lost",  # The cluster ended it for a reason of its own, such as an eviction.
        "expired",  # The cluster gave up looking for room for it, so it never ran.
    ]
    reason: str = ""

    @property
    def ended(self) -> bool:
        return self.phase not in ("pending", "running")


class Unavailable(Exception):
    """The call may work later. It may also have worked already, if only its reply was lost."""


class Refused(Exception):
    """The call will not work until somebody changes a setting or a right."""


OnChange = Callable[[str, JobStatus | None], None]
OnListing = Callable[[dict[str, JobStatus]], None]


class Cluster(Protocol):
    """Every call may raise Unavailable or Refused."""

    async def create(self, job: JobRequest) -> None:
        """Does nothing if the job exists."""

    async def status(self, name: str) -> JobStatus | None:
        """None only if the cluster itself says that it has no such job."""

    async def watch(self, on_listing: OnListing, on_change: OnChange) -> None:
        """List all of Tickbook's jobs, and pass on changes until they must be listed again."""

    async def remove(self, name: str) -> bool:
        """End and delete a job. Returns False if that is not done yet, and must be asked again."""

    async def missing_rights(self) -> list[str]: ...

    async def close(self) -> None: ...


def connect(address: Address) -> Cluster:
    """Reads the credentials, but sends nothing yet."""
    if address.executor == "ray":
        from tickbook.executors.remote.ray import Ray

        return Ray(address)
    try:
        from tickbook.executors.remote.kubernetes import Kubernetes
    except ModuleNotFoundError as error:
        remedy = "install Tickbook with its `kubernetes` extra"
        raise Refused(f"the package {error.name} is missing; {remedy}") from None
    return Kubernetes(address)


def job_name(run_id: str) -> str:
    return "tickbook-" + run_id.replace("_", "-")
