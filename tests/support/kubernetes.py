"""A real Kubernetes API server and its controllers, on loopback. `node.py` runs the pods."""

import secrets
import ssl
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.manual import ROOT
from tests.support.programs import ETCD, KUBERNETES
from tests.support.waiting import wait_for
from tickbook.stack.network import LOOPBACK, free_port

MANIFESTS = ROOT / "deploy" / "kubernetes"
NAMESPACE = "tickbook-jobs"
JOBS = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs"
CORE = f"/api/v1/namespaces/{NAMESPACE}"
CONTROLLERS = "job,garbagecollector,serviceaccount,resourcequota"


class Kubernetes:
    """The project's manifests are applied, so a worker has only the rights that they grant."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port, self.processes = free_port(), []
        self.url = f"https://{LOOPBACK}:{self.port}"
        self.authority = self.folder / "apiserver.crt"
        self._admin_token = secrets.token_hex(16)

    def launch(self):
        """Start the API server without waiting for it."""
        clients, peers = (f"http://{LOOPBACK}:{free_port()}" for _ in range(2))
        self._run(
            ETCD.program("etcd"),
            *(f"--data-dir={self.folder}/etcd", f"--initial-cluster=default={peers}"),
            *(f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"),
            *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
        )
        key, tokens = self.folder / "accounts.key", self.folder / "tokens.csv"
        key.write_bytes(
            ec.generate_private_key(ec.SECP256R1()).private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
        )
        tokens.write_text(f"{self._admin_token},admin,admin,system:masters\n")
        self._run(
            KUBERNETES.program("kube-apiserver"),
            *(f"--etcd-servers={clients}", f"--cert-dir={self.folder}"),
            *(f"--bind-address={LOOPBACK}", f"--advertise-address={LOOPBACK}"),
            *(f"--secure-port={self.port}", "--endpoint-reconciler-type=none"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            *(f"--service-account-issuer={self.url}", "--service-cluster-ip-range=10.0.0.0/24"),
            *(f"--token-auth-file={tokens}", "--authorization-mode=RBAC"),
        )
        return self

    def wait_until_ready(self):
        wait_for(self._answers, 120)
        admin = self.write_kubeconfig("admin", self._admin_token)
        self._run(
            KUBERNETES.program("kube-controller-manager"),
            *(f"--kubeconfig={admin}", f"--controllers={CONTROLLERS}", "--leader-elect=false"),
            *(f"--bind-address={LOOPBACK}", "--secure-port=0"),
            *("--kube-api-qps=500", "--kube-api-burst=500"),
        )
        self.warnings = []
        for name in ("tickbook.yaml", "jobs.yaml"):
            for document in yaml.safe_load_all((MANIFESTS / name).read_text()):
                self.warnings += self.create(document).headers.get_list("Warning")
        wait_for(lambda: self.http.get(f"{CORE}/serviceaccounts/default").is_success, 60)
        account = "/api/v1/namespaces/tickbook/serviceaccounts/tickbook-worker/token"
        asked = {"spec": {"expirationSeconds": 86400}}
        self.worker_token = self.http.post(account, json=asked).json()["status"]["token"]
        return self

    def client(self):
        trust = ssl.create_default_context(cafile=self.authority)
        signed_in = {"Authorization": f"Bearer {self._admin_token}"}
        return httpx.Client(
            base_url=self.url, verify=trust, headers=signed_in, timeout=30, trust_env=False
        )

    def create(self, document):
        version, namespace = document["apiVersion"], document["metadata"].get("namespace")
        path = f"/apis/{version}" if "/" in version else f"/api/{version}"
        path += f"/namespaces/{namespace}" if namespace else ""
        reply = self.http.post(
            f"{path}/{document['kind'].lower()}s?fieldValidation=Strict", json=document
        )
        assert reply.status_code == 201, reply.text
        return reply

    def write_kubeconfig(self, name, token, **other_servers):
        """The current context leads to the server itself. Each keyword adds a context."""
        servers = {"direct": self.url} | other_servers
        trusting = {"certificate-authority": str(self.authority)}
        config = {
            "current-context": "direct",
            "users": [{"name": name, "user": {"token": token}}],
            "clusters": [
                {"name": n, "cluster": {"server": s} | trusting} for n, s in servers.items()
            ],
            "contexts": [{"name": n, "context": {"cluster": n, "user": name}} for n in servers],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(yaml.safe_dump(config))
        return path

    def jobs(self):
        return {job["metadata"]["name"]: job for job in self.http.get(JOBS).json()["items"]}

    def pods_of(self, job):
        selector = {"labelSelector": f"batch.kubernetes.io/job-name={job}"}
        return self.http.get(f"{CORE}/pods", params=selector).json()["items"]

    def close(self):
        for process in reversed(self.processes):
            process.kill()
            process.wait()

    def _run(self, program, *options):
        with (self.folder / f"{program.name}.log").open("ab") as log:
            self.processes.append(
                subprocess.Popen([program, *options], stdout=log, stderr=log, env={})
            )

    def _answers(self):
        assert all(process.poll() is None for process in self.processes), f"see {self.folder}"
        with suppress(httpx.TransportError, OSError):
            self.http = self.client()
            return self.http.get("/readyz").is_success
        return False
