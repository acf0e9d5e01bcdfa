"""Jobs on a Ray cluster, through its Jobs API."""

import asyncio
import os
import shlex
from typing import Any

import httpx

from tickbook.core.limits import MIB
from tickbook.executors.remote.cluster import (
    Address,
    JobRequest,
    JobStatus,
    OnChange,
    OnListing,
    Refused,
    Unavailable,
)

_TIMEOUT_SECONDS = 30
_LIST_EVERY_SECONDS = 2
"""Ray has no watch. Results come from the agents, so this only delays news of a lost job."""


class Ray:
    def __init__(self, address: Address) -> None:
        self._token_file = address.token_file
        self._http = httpx.AsyncClient(
            base_url=f"{(address.address or '').rstrip('/')}/api/jobs/", timeout=_TIMEOUT_SECONDS
        )

    async def create(self, job: JobRequest) -> None:
        body = {
            "submission_id": job.name,
            "entrypoint": f"exec {shlex.join(job.command)}",
            "runtime_env": {"env_vars": job.variables},
            "entrypoint_num_cpus": job.cpus,
            "entrypoint_num_gpus": job.gpus,
            "entrypoint_memory": job.memory_mib and job.memory_mib * MIB,
        }
        try:
            await self._call("POST", "", body)
        except (Unavailable, Refused):
            # Ray has no status code of its own for a repeated id.
            if await self.status(job.name) is None:
                raise

    async def status(self, name: str) -> JobStatus | None:
        job = await self._call("GET", name)
        return job and status_of(job)

    async def watch(self, on_listing: OnListing, on_change: OnChange) -> None:
        jobs = await self._call("GET", "")
        on_listing({job["submission_id"]: status_of(job) for job in jobs if job["submission_id"]})
        await asyncio.sleep(_LIST_EVERY_SECONDS)

    async def remove(self, name: str) -> bool:
        status = await self.status(name)
        if status and not status.ended:
            await self._call("POST", f"{name}/stop")
            return False
        if status:
            await self._call("DELETE", name)
        return True

    async def missing_rights(self) -> list[str]:
        """Ray's one token gives every right, so any call that it accepts proves them."""
        await self._call("GET", "")
        return []

    async def close(self) -> None:
        await self._http.aclose()

    async def _call(self, method: str, path: str, body: object = None) -> Any:
        """Returns None if Ray says that the job does not exist."""
        try:
            reply = await self._http.request(method, path, json=body, headers=self._credentials())
            if reply.is_success:
                return reply.json()
        except (httpx.HTTPError, ValueError) as error:
            raise Unavailable(f"Ray does not answer: {error!r}") from None
        said = f"Ray answered {reply.status_code}: {_last_line(reply.text)}"
        if reply.status_code == 404 and "does not exist" in reply.text:
            return None
        if reply.status_code in (401, 403):
            raise Refused(f"{said}; give its token as RAY_AUTH_TOKEN or in a `token_file`")
        raise Refused(said) if reply.status_code in (400, 404, 405) else Unavailable(said)

    def _credentials(self) -> dict[str, str]:
        try:
            file = self._token_file
            token = file.read_text("utf-8-sig") if file else os.environ.get("RAY_AUTH_TOKEN", "")
        except OSError as error:
            raise Refused(f"cannot read {error.filename}: {error.strerror}") from None
        return {"Authorization": f"Bearer {token.strip()}"} if token.strip() else {}


def status_of(job: dict[str, Any]) -> JobStatus:
    message = " ".join((job.get("message") or "").split())
    match job["status"], job.get("error_type"):
        case "PENDING", _:
            return JobStatus("pending", message)
        case "RUNNING", _:
            return JobStatus("running")
        case "SUCCEEDED", _:
            return JobStatus("succeeded")
        case "STOPPED", _:
            return JobStatus("lost", "it was stopped in Ray")
        case _, "JOB_SUPERVISOR_ACTOR_START_TIMEOUT":
            return JobStatus("expired", message)
        case _, "JOB_SUPERVISOR_ACTOR_DIED" if "running low on memory" in message:
            return JobStatus("out_of_memory", message)
        case _, "JOB_SUPERVISOR_ACTOR_DIED":
            return JobStatus("lost", message)
        case _:
            return JobStatus("failed", message)


def _last_line(text: str) -> str:
    """Ray answers an error with its traceback."""
    return text.strip().rpartition("\n")[2][:300]
