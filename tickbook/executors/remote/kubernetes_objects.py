"""Writes a run's Kubernetes Job, and reads how it stands from the Job, its pods and its events."""

import copy
from collections.abc import Collection
from typing import Any

from tickbook.executors.remote.cluster import JobRequest, JobStatus

Object = dict[str, Any]

MANAGED_BY = ("app.kubernetes.io/managed-by", "tickbook")
JOB_LABEL = "batch.kubernetes.io/job-name"
"""Kubernetes puts it on each of a Job's pods."""

_KEPT_SECONDS = 3600
"""Tickbook removes an ended job itself. This is for a job that it has lost all record of."""


def job_manifest(job: JobRequest) -> Object:
    template = copy.deepcopy(job.pod_template)
    metadata, pod = template.setdefault("metadata", {}), template.setdefault("spec", {})
    metadata["labels"] = (metadata.get("labels") or {}) | dict([MANAGED_BY])
    pod["restartPolicy"] = "Never"
    pod.setdefault("enableServiceLinks", False)
    pod.setdefault("automountServiceAccountToken", "serviceAccountName" in pod)
    pod["containers"] = pod.get("containers") or [{}]
    _fill_container(pod["containers"][0], job)
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": job.name, "labels": dict([MANAGED_BY])},
        "spec": {"backoffLimit": 0, "ttlSecondsAfterFinished": _KEPT_SECONDS, "template": template},
    }


def _fill_container(container: Object, job: JobRequest) -> None:
    container.setdefault("name", "run")
    container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    container.update(command=job.command, args=[])
    if job.image:
        container["image"] = job.image
    variables = [{"name": name, "value": value} for name, value in job.variables.items()]
    container["env"] = [*(container.get("env") or []), *variables]
    memory = job.memory_mib and f"{job.memory_mib}Mi"
    wanted: dict[str, Object] = {
        "requests": {"cpu": job.cpus, "memory": memory},
        "limits": {"memory": memory, "nvidia.com/gpu": job.gpus},
    }
    resources = container["resources"] = container.get("resources") or {}
    for kind, amounts in wanted.items():
        given = {name: str(amount) for name, amount in amounts.items() if amount}
        resources[kind] = (resources.get(kind) or {}) | given


def status_of(job: Object | None, pods: Collection[Object], refusal: str = "") -> JobStatus | None:
    """A live pod outranks whatever the Job says. `refusal` is why a pod could not be created."""
    if statuses := [_pod_status(pod) for pod in pods]:
        return min(statuses, key=lambda status: (status.ended, status.phase != "running"))
    if job is None:
        return None
    for condition in job.get("status", {}).get("conditions", []):
        if condition["type"] in ("Failed", "Complete") and condition["status"] == "True":
            return JobStatus("lost", "its pod was deleted")
    return JobStatus("pending", refusal or "its pod has not been created")


def _pod_status(pod: Object) -> JobStatus:
    status, name = pod.get("status", {}), pod["spec"]["containers"][0]["name"]
    conditions = {each["type"]: each for each in status.get("conditions", [])}
    states = {each["name"]: each.get("state", {}) for each in status.get("containerStatuses", [])}
    own = states.get(name, {})
    ending = own.get("terminated")
    if ending or status.get("phase") in ("Failed", "Succeeded"):
        disruption = conditions.get("DisruptionTarget", {})
        if ending and ending.get("reason") == "OOMKilled":
            return JobStatus("out_of_memory", _in_words(ending))
        if disruption.get("status") == "True" or status.get("reason"):
            return JobStatus("lost", _in_words(status) or _in_words(disruption))
        if "deletionTimestamp" in pod["metadata"]:
            return JobStatus("lost", "its pod was deleted")
        if ending is None:
            return JobStatus("failed", "its pod ended before its container had started")
        if code := ending["exitCode"]:
            return JobStatus("failed", f"exit code {code}, {_in_words(ending)}")
        return JobStatus("succeeded")
    if "running" in own:
        return JobStatus("running")
    others = [each.get("state", {}) for each in status.get("initContainerStatuses", [])]
    waits = [state["waiting"] for state in (*others, own) if "waiting" in state]
    cause = waits[0] if waits else conditions.get("PodScheduled", {})
    return JobStatus("pending", _in_words(cause) or "its pod has not started")


def _in_words(cause: Object) -> str:
    return ": ".join(filter(None, (cause.get("reason"), cause.get("message"))))
