"""Turns a runtime's settings into a job that downloads the agent from the API and runs it."""

import io
import zipfile
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from tickbook.executors.remote.cluster import Address, JobRequest, Refused
from tickbook.home import Home
from tickbook.settings import Runtime, Settings

_AGENT = "executors/remote/agent"
_SHARED_WITH_THE_AGENT = ("core/limits.py", "runner/log.py", "runner/masking.py")

# The agent comes from the API, so an image needs only Python, and never has an outdated agent.
_BOOTSTRAP = """\
import os, sys, tempfile, time, urllib.request
url = os.environ["TICKBOOK_AGENT_URL"] + "/code"
give_up_at = time.monotonic() + float(sys.argv[1])
while True:
    try:
        code = urllib.request.urlopen(url, timeout=10).read()
        break
    except Exception as error:
        if time.monotonic() > give_up_at:
            sys.exit(f"cannot reach {url}: {error}")
        time.sleep(1)
with tempfile.TemporaryDirectory(prefix="tickbook-") as folder:
    sys.path.insert(0, folder + "/agent.zip")
    with open(sys.path[0], "wb") as file:
        file.write(code)
    from tickbook.executors.remote.agent.main import main
    main(folder)
"""


def address_of(runtime: Runtime) -> Address:
    return Address(**runtime.model_dump(include=set(Address.model_fields)))


def api_url_for(runtime: Runtime, settings: Settings) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    own = f"http://[{host}]:{settings.port}" if ":" in host else f"http://{host}:{settings.port}"
    return (runtime.api_url or settings.public_url or own).rstrip("/")


def job_for(
    home: Home,
    runtime: Runtime,
    name: str,
    api_url: str,
    *,
    patience_seconds: float,
    run: tuple[str, str] | None = None,
    image: str | None = None,
) -> JobRequest:
    """`run` is a run's id and token. With none, the job only shows that the agent can start."""
    variables = {"TICKBOOK_AGENT_URL": f"{api_url}/agent"}
    if run:
        variables |= {"TICKBOOK_AGENT_RUN": run[0], "TICKBOOK_AGENT_TOKEN": run[1]}
    template = runtime.pod_template
    return JobRequest(
        name=name,
        command=["python3", "-I", "-c", _BOOTSTRAP, str(patience_seconds)],
        variables=variables,
        cpus=runtime.cpus,
        gpus=runtime.gpus,
        memory_mib=runtime.memory_mib,
        image=image or runtime.image,
        pod_template=_read_pod_template(home.path / template.expanduser()) if template else {},
    )


def _read_pod_template(path: Path) -> dict[str, Any]:
    """The file holds a Pod, a PodTemplate, or a pod's `spec` alone."""
    try:
        document = yaml.safe_load(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise Refused(f"cannot read the pod template: {error}") from None
    match document:
        case {"template": {"spec": dict() as spec} as pod} | ({"spec": dict() as spec} as pod):
            metadata = pod.get("metadata") or {}
        case dict() as spec if not spec.keys() & {"spec", "template", "metadata"}:
            metadata = {}
        case _:
            raise Refused(f"the pod template {path} must hold a Pod, with its `spec`")
    containers = spec.get("containers") or []
    if not (isinstance(containers, list) and all(isinstance(c, dict) for c in containers)):
        raise Refused(f"`containers` in the pod template {path} must be a list of containers")
    kept = {key: metadata[key] for key in ("labels", "annotations") if key in metadata}
    return {"metadata": kept, "spec": spec}


@cache
def agent_code() -> bytes:
    """The agent's modules as a zip archive that Python can import."""
    package, archive = files("tickbook"), io.BytesIO()
    own = [f"{_AGENT}/{f.name}" for f in (package / _AGENT).iterdir() if f.name.endswith(".py")]
    with zipfile.ZipFile(archive, "w") as zipped:
        for folder in (".", "core", "runner", "executors", "executors/remote"):
            zipped.writestr(str(Path("tickbook", folder, "__init__.py")), "")
        for path in (*own, *_SHARED_WITH_THE_AGENT):
            zipped.writestr(f"tickbook/{path}", (package / path).read_bytes())
    return archive.getvalue()
