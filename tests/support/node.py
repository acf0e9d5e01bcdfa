"""Stands in for a scheduler and a kubelet: it runs each pod's command here, and sets its status.

A real kubelet would change the machine's cgroups and kernel settings. There is no container, so an
image only decides which Python is on the PATH, and whether the pull fails.
"""

import json
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import httpx
from uv import find_uv_bin

from tests.support.kubernetes import CORE

MISSING_IMAGE = "example.com/missing:1"
IMAGE_WITHOUT_PYTHON = "example.com/empty:1"


def plain_python_path(folder):
    """A PATH with uv and the system's programs, whose Python has none of Tickbook's packages."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "uv").symlink_to(find_uv_bin())
    (folder / "python3").symlink_to(Path(sys.executable).resolve())
    return f"{folder}:/usr/bin:/bin"


class Pod:
    def __init__(self, node, document):
        self.name, self.job = (
            document["metadata"]["name"],
            document["metadata"]["labels"]["job-name"],
        )
        self.container = document["spec"]["containers"][0]
        self.variables = {each["name"]: each["value"] for each in self.container["env"]}
        self.processes = []
        self.done = False
        self.deleting = False
        self._node = node
        self._reason = None
        self._log = node.folder / f"{self.name}.log"

    def start(self):
        """Run the pod's command. A second call is a container that is started twice."""
        path = self._node.paths.get(self.container["image"], self._node.path)
        env = {"PATH": path, "HOME": str(self._node.folder), "TMPDIR": str(self._node.folder)}
        with self._log.open("ab") as log:
            try:
                process = subprocess.Popen(
                    self.container["command"],
                    env=env | self.variables,
                    cwd=self._node.folder,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
            except OSError as error:
                return self._end({"exitCode": 128, "reason": "StartError", "message": str(error)})
        self.processes.append(process)
        if len(self.processes) == 1:
            self.set_status("Running", {"running": {}})
            threading.Thread(target=self._follow, args=[process], daemon=True).start()
        return process

    def kill_for_memory(self):
        self._reason = "OOMKilled"
        self.send(signal.SIGKILL)

    def send(self, number):
        for process in self.processes:
            process.send_signal(number)

    def delete(self):
        self.deleting = True
        if self.processes and not self.done:
            self.send(signal.SIGTERM)
        elif self.done:
            self._node.http.delete(f"{CORE}/pods/{self.name}?gracePeriodSeconds=0")
        else:
            self._end({"exitCode": 137, "reason": "ContainerStatusUnknown"})

    def set_status(self, phase, state):
        status = {"name": self.container["name"], "image": self.container["image"], "state": state}
        self._node.http.patch(
            f"{CORE}/pods/{self.name}/status",
            content=json.dumps({"status": {"phase": phase, "containerStatuses": [status]}}),
            headers={"Content-Type": "application/merge-patch+json"},
        )

    def _follow(self, process):
        code = process.wait()
        ending = {
            "exitCode": code if code >= 0 else 128 - code,
            "reason": self._reason or ("Error" if code else "Completed"),
            "message": self._log.read_text()[-2000:] if code else "",
        }
        with suppress(httpx.TransportError):
            self._end(ending)

    def _end(self, ending):
        self.set_status("Failed" if ending["exitCode"] else "Succeeded", {"terminated": ending})
        self.done = True
        if self.deleting:
            self.delete()


class Node:
    def __init__(self, cluster, folder):
        self.folder = Path(folder)
        self.path = plain_python_path(self.folder / "bin")
        self.paths = {IMAGE_WITHOUT_PYTHON: str(self.folder / "nothing")}
        self.http = cluster.client()
        self.pods = {}
        """By their job's name."""
        self.on_pod = Pod.start
        self._closed = False
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self):
        self._closed = True
        for pod in list(self.pods.values()):
            pod.send(signal.SIGKILL)

    def _watch(self):
        while not self._closed:
            with (
                suppress(httpx.TransportError),
                self.http.stream("GET", f"{CORE}/pods?watch=true", timeout=None) as changes,
            ):
                for change in map(json.loads, changes.iter_lines()):
                    if change["type"] in ("ADDED", "MODIFIED") and not self._closed:
                        self._serve(change["object"])
            time.sleep(0.1)

    def _serve(self, document):
        metadata = document["metadata"]
        pod = self.pods.get(metadata["labels"]["job-name"])
        if pod is None:
            pod = Pod(self, document)
            self.pods[pod.job] = pod
            binding = {"metadata": {"name": pod.name}, "target": {"name": "stand-in"}}
            self.http.post(f"{CORE}/pods/{pod.name}/binding", json=binding)
            if pod.container["image"] == MISSING_IMAGE:
                why = {"reason": "ImagePullBackOff", "message": f"cannot pull {MISSING_IMAGE}"}
                pod.set_status("Pending", {"waiting": why})
            else:
                self.on_pod(pod)
        if "deletionTimestamp" in metadata and not pod.deleting:
            pod.delete()
