"""`doctor`'s check of each remote runtime: its reach, its rights, and a trial job."""

import asyncio
import secrets
import time
from contextlib import suppress
from dataclasses import replace

from tickbook.admin.findings import Finding, fault, ok, warning
from tickbook.executors.remote import jobs
from tickbook.executors.remote.cluster import (
    Cluster,
    JobRequest,
    JobStatus,
    Refused,
    Unavailable,
    connect,
)
from tickbook.home import Home
from tickbook.settings import Runtime, Settings

_CHECK = "runtimes"
_TRIAL_SECONDS = 30
_REACH_SECONDS = 3
_REMOVAL_SECONDS = 5


async def check_runtimes(home: Home, settings: Settings) -> list[Finding]:
    remote = {name: runtime for name, runtime in settings.runtimes.items() if runtime.is_remote}
    findings = await asyncio.gather(*(_check(home, settings, each) for each in remote.values()))
    return [
        replace(finding, message=f"{name}: {finding.message}")
        for name, finding in zip(remote, findings, strict=True)
    ]


async def _check(home: Home, settings: Settings, runtime: Runtime) -> Finding:
    api_url, name = jobs.api_url_for(runtime, settings), f"tickbook-doctor-{secrets.token_hex(5)}"
    try:
        job = jobs.job_for(home, runtime, name, api_url, patience_seconds=_REACH_SECONDS)
        cluster = connect(jobs.address_of(runtime))
        try:
            if missing := await cluster.missing_rights():
                remedy = (
                    "grant them in the runtime's namespace, as deploy/kubernetes/jobs.yaml does"
                )
                return fault(_CHECK, f"these rights are missing: {', '.join(missing)}", remedy)
            status = await _try(cluster, job)
        finally:
            await cluster.close()
    except Refused as error:
        return fault(_CHECK, str(error), "correct the runtime's settings, or its credentials")
    except Unavailable as error:
        return fault(
            _CHECK, str(error), "check the cluster, and the address that Tickbook has for it"
        )
    if status.phase == "succeeded":
        return ok(_CHECK, f"{runtime.executor} ran a job, which reached the API at {api_url}")
    if status.ended:
        remedy = (
            "set `api_url` to an address that jobs can reach, and give them Python 3.9 or later"
        )
        return fault(_CHECK, f"a trial job failed: {status.reason}", remedy)
    waiting = f"a trial job had not ended after {_TRIAL_SECONDS} s: {status.reason or status.phase}"
    return warning(_CHECK, waiting, "check the cluster's room and the image, then try again")


async def _try(cluster: Cluster, job: JobRequest) -> JobStatus:
    try:
        await cluster.create(job)
        deadline = time.monotonic() + _TRIAL_SECONDS
        while True:
            status = await cluster.status(job.name) or JobStatus("lost", "it was deleted")
            if status.ended or time.monotonic() > deadline:
                return status
            await asyncio.sleep(0.2)
    finally:
        with suppress(Unavailable, Refused, TimeoutError):
            async with asyncio.timeout(_REMOVAL_SECONDS):
                while not await cluster.remove(job.name):
                    await asyncio.sleep(0.2)
