"""A stack and the place where its runs execute, for each of the three executors."""

import json
import subprocess
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from tests.support.client import Api
from tests.support.kubernetes import NAMESPACE, Kubernetes
from tests.support.kubernetes_proxy import KubernetesProxy
from tests.support.node import Node
from tests.support.ray import RAY_PORT, Ray, StackBesideRay
from tests.support.stack import TICKBOOK, Stack
from tests.support.waiting import wait_for
from tickbook.stack.network import free_port

ON_KUBERNETES = {"executor": "kubernetes", "namespace": NAMESPACE, "image": "python:3.13-slim"}
ON_RAY = {"executor": "ray", "address": f"http://127.0.0.1:{RAY_PORT}"}


@dataclass
class Site:
    """The stack's `default` runtime has this executor. Its `here` is local."""

    executor: str
    stack: Stack
    wheels: Path
    """The only index that its runs install from."""
    cluster: Any = None
    node: Node | None = None
    proxy: KubernetesProxy | None = None

    @property
    def api(self):
        return Api(self.stack)

    def doctor(self, runtimes, **env):
        """What `tickbook doctor` finds of each of these runtimes."""
        env = self.stack.env | {"TICKBOOK_RUNTIMES": json.dumps(runtimes)} | env
        command = [*self.stack.wrapper, *TICKBOOK, "doctor", "--json"]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        findings = [each for each in json.loads(done.stdout) if each["check"] == "runtimes"]
        return {each["message"].partition(":")[0]: each for each in findings}


def _settings(base, wheels, runtimes):
    wheels.mkdir()
    base = base | {"env": {"UV_FIND_LINKS": str(wheels), "UV_NO_INDEX": "1", "UV_OFFLINE": "1"}}
    named = {name: base | own for name, own in ({"default": {}} | runtimes).items()}
    return {"TICKBOOK_RUNTIMES": json.dumps(named | {"here": {}})}


@contextmanager
def kubernetes_site(folder, **runtimes):
    with ExitStack() as cleanup:
        cluster = cleanup.enter_context(closing(Kubernetes(folder / "kubernetes"))).launch()
        proxy = cleanup.enter_context(closing(KubernetesProxy(cluster)))
        env = _settings(ON_KUBERNETES, folder / "wheels", runtimes)
        env["KUBECONFIG"] = str(cluster.folder / "worker.kubeconfig")
        stack = cleanup.enter_context(closing(Stack(folder, env=env, port=free_port()))).start()
        cluster.wait_until_ready()
        cluster.write_kubeconfig("worker", cluster.worker_token, proxied=proxy.url)
        node = cleanup.enter_context(closing(Node(cluster, folder / "node")))
        yield Site("kubernetes", stack, folder / "wheels", cluster, node, proxy)


@contextmanager
def ray_site(folder, ray_variables=None, **runtimes):
    with ExitStack() as cleanup:
        ray = cleanup.enter_context(closing(Ray(folder / "ray"))).launch(**ray_variables or {})
        env = _settings(ON_RAY, folder / "wheels", runtimes)
        stack = cleanup.enter_context(closing(StackBesideRay(folder, ray, env=env))).start()
        yield Site("ray", stack, folder / "wheels", ray.wait_until_ready())


def running(api, run):
    found = wait_for(lambda: (now := api.run(run))["state"] != "PENDING" and now, 60)
    assert found["state"] == "RUNNING", found
    return found


def waiting_for(api, run, words):
    found = wait_for(lambda: words in ((now := api.run(run))["reason"] or "") and now, 60)
    assert found["state"] == "PENDING", found
    return found


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Gated:
    """A script that records each of its starts, and lasts until it is let go."""

    def __init__(self, folder):
        self._starts, self._gate = folder / "starts", folder / "gate"
        self._starts.touch()
        self.source = f"""echo $$ >> {self._starts}; echo began
            until [ -e {self._gate} ]; do sleep 0.05; done
            echo ended; echo '{{"ok": true}}' > "$TICKBOOK_OUTPUT_FILE"
        """

    @property
    def starts(self):
        """The script's process id at each start."""
        return [int(pid) for pid in self._starts.read_text().split()]

    def let_go(self):
        self._gate.touch()

    def start(self, api, **fields):
        run = api.start(self.source, **fields)
        wait_for(lambda: self.starts, 60)
        return running(api, run)

    def check_ends_well(self, api, run):
        self.let_go()
        assert api.ended(run, 90)["state"] == "SUCCEEDED"
        assert (api.logs(run), len(self.starts)) == ("began\nended\n", 1)
        assert api.get(f"/runs/{run}/output") == {"ok": True}
