"""Jobs in one Kubernetes namespace. lightkube finds the cluster and signs in to it."""

import asyncio
import json
import ssl
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import httpx2
from lightkube import ConfigError, KubeConfig
from lightkube.config import client_adapter

from tickbook.executors.remote.cluster import (
    Address,
    JobRequest,
    JobStatus,
    OnChange,
    OnListing,
    Refused,
    Unavailable,
)
from tickbook.executors.remote.kubernetes_objects import (
    JOB_LABEL,
    MANAGED_BY,
    Object,
    job_manifest,
    status_of,
)

_TIMEOUT_SECONDS = 15
_WATCH_SECONDS = 300
_CALLS_AT_ONCE = 16


class _Kind(NamedTuple):
    group: str
    plural: str
    verbs: tuple[str, ...]
    selector: dict[str, str]
    job_of: Callable[[Object], str]


_OURS = {"labelSelector": "=".join(MANAGED_BY)}
_JOBS = _Kind(
    "batch",
    "jobs",
    ("create", "get", "list", "watch", "delete"),
    _OURS,
    lambda job: job["metadata"]["name"],
)
_PODS = _Kind(
    "", "pods", ("list", "watch"), _OURS, lambda pod: pod["metadata"]["labels"].get(JOB_LABEL, "")
)
# Only an event tells why a Job has no pod, as when a quota is full.
_EVENTS = _Kind(
    "",
    "events",
    ("list", "watch"),
    {"fieldSelector": "involvedObject.kind=Job,reason=FailedCreate"},
    lambda event: event["involvedObject"]["name"],
)
_KINDS = (_JOBS, _PODS, _EVENTS)


class _Mirror:
    """The watched objects, by the job that they belong to."""

    def __init__(self) -> None:
        self.jobs: dict[str, dict[str, dict[str, Object]]] = defaultdict(lambda: defaultdict(dict))

    def note(self, kind: _Kind, item: Object, *, deleted: bool = False) -> str:
        name = kind.job_of(item)
        items = self.jobs[name][kind.plural]
        items.pop(item["metadata"]["name"], None)
        if not deleted:
            items[item["metadata"]["name"]] = item
        return name

    def status(self, name: str) -> JobStatus | None:
        job, pods, events = (list(self.jobs[name][kind.plural].values()) for kind in _KINDS)
        return status_of(job[0] if job else None, pods, events[-1]["message"] if events else "")


class Kubernetes:
    def __init__(self, address: Address) -> None:
        try:
            config = KubeConfig.from_env().get(context_name=address.context)
            assert config
            timeout = httpx2.Timeout(_TIMEOUT_SECONDS)
            self._http = client_adapter.AsyncClient(
                config, client_adapter.ConnectionParams(timeout)
            )
        except Exception as error:  # A faulty kubeconfig raises errors of many classes.
            raise Refused(f"cannot use the kubeconfig: {error}") from None
        self._namespace = address.namespace or config.namespace
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def create(self, job: JobRequest) -> None:
        # Without strict validation, a misspelt field of the pod template would be dropped.
        strict = {"fieldValidation": "Strict"}
        await self._call("POST", self._path(_JOBS), strict, job_manifest(job), fine="AlreadyExists")

    async def status(self, name: str) -> JobStatus | None:
        job = await self._call("GET", f"{self._path(_JOBS)}/{name}", fine="NotFound")
        pods = await self._call("GET", self._path(_PODS), {"labelSelector": f"{JOB_LABEL}={name}"})
        return status_of(job, pods["items"])

    async def watch(self, on_listing: OnListing, on_change: OnChange) -> None:
        mirror, versions = _Mirror(), []
        for kind in _KINDS:
            listing = await self._call("GET", self._path(kind), kind.selector)
            versions.append(listing["metadata"]["resourceVersion"])
            for item in listing["items"]:
                mirror.note(kind, item)
        on_listing({name: status for name in mirror.jobs if (status := mirror.status(name))})

        async def follow(kind: _Kind, version: str) -> None:
            async for change in self._changes(kind, version):
                name = mirror.note(kind, change["object"], deleted=change["type"] == "DELETED")
                on_change(name, mirror.status(name))

        watches = list(map(asyncio.create_task, map(follow, _KINDS, versions)))
        try:
            await next(asyncio.as_completed(watches))
        finally:
            for watch in watches:
                watch.cancel()
            await asyncio.gather(*watches, return_exceptions=True)

    async def remove(self, name: str) -> bool:
        # By default, Kubernetes would leave a deleted Job's pods running.
        with_pods = {"propagationPolicy": "Background"}
        await self._call("DELETE", f"{self._path(_JOBS)}/{name}", with_pods, fine="NotFound")
        return True

    async def missing_rights(self) -> list[str]:
        path, missing = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", []
        for kind in _KINDS:
            for verb in kind.verbs:
                right = {"namespace": self._namespace, "group": kind.group, "resource": kind.plural}
                asked = {"spec": {"resourceAttributes": right | {"verb": verb}}}
                if not (await self._call("POST", path, body=asked))["status"]["allowed"]:
                    missing.append(f"{verb} {kind.plural}")
        return missing

    async def close(self) -> None:
        await self._http.aclose()

    def _path(self, kind: _Kind) -> str:
        api = f"/apis/{kind.group}/v1" if kind.group else "/api/v1"
        return f"{api}/namespaces/{self._namespace}/{kind.plural}"

    async def _changes(self, kind: _Kind, version: str) -> AsyncIterator[Object]:
        """Ends when the watch expires, which the server says with an error."""
        asked = {"watch": "true", "resourceVersion": version, "timeoutSeconds": str(_WATCH_SECONDS)}
        timeout = httpx2.Timeout(_TIMEOUT_SECONDS, read=_WATCH_SECONDS + _TIMEOUT_SECONDS)
        path, params = self._path(kind), kind.selector | asked
        async with (
            _answered(),
            self._http.stream("GET", path, params=params, timeout=timeout) as reply,
        ):
            if not reply.is_success:
                await reply.aread()
                raise _fault_in(reply)
            async for line in reply.aiter_lines():
                if (change := json.loads(line))["type"] == "ERROR":
                    return
                yield change

    async def _call(
        self,
        method: str,
        path: str,
        params: dict[str, str] | None = None,
        body: Object | None = None,
        *,
        fine: str | None = None,
    ) -> Any:
        """Returns None if the server refuses for the reason that is `fine`."""
        async with self._calls, _answered():
            reply = await self._http.request(method, path, params=params, json=body)
            if reply.is_success:
                return reply.json()
            if fine and reply.json().get("reason") == fine:
                return None
            raise _fault_in(reply)


@asynccontextmanager
async def _answered() -> AsyncIterator[None]:
    """A reply that is not JSON comes from a proxy, so it counts as no answer."""
    try:
        yield
    except (httpx2.HTTPError, ssl.SSLError, ValueError) as error:
        raise Unavailable(f"Kubernetes does not answer: {error!r}") from None
    except (ConfigError, OSError) as error:
        raise Refused(f"cannot sign in to Kubernetes: {error}") from None


def _fault_in(reply: httpx2.Response) -> Exception:
    message = reply.json().get("message") or reply.reason_phrase
    may_pass = reply.status_code in (408, 409, 410, 429) or reply.status_code >= 500
    if may_pass or "exceeded quota" in message or "status unknown for quota" in message:
        return Unavailable(message)
    return Refused(message)
