"""Folders of files, and the projects that are packed from them."""

import hashlib
import subprocess

from uv import find_uv_bin

from tickbook.core.runs import ProjectVersion
from tickbook.sources.packing import pack
from tickbook.sources.projects import Contents, Project
from tickbook.sources.scripts import Cached


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return root


def git(root, *words):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", *author, *words], cwd=root, text=True).strip()


def lock(root):
    subprocess.run([find_uv_bin(), "lock", "--quiet"], cwd=root, check=True)


def project_in(root):
    packed = pack(root)
    file = root.with_name(packed.sha256)
    file.write_bytes(b"".join(packed.parts))
    with file.open("rb") as archive:
        contents = Contents.read(archive)
    version = ProjectVersion(sha256=packed.sha256)
    return Project("acme", version, Cached(file, packed.sha256), contents)


def deploy(api, name, root, schedules=(), expect=200, **more):
    """Apply through the API alone, which is quicker than the command line."""
    packed = pack(root)
    parts = [hashlib.sha256(part).hexdigest() for part in packed.parts]
    for sha256, part in zip(parts, packed.parts, strict=True):
        api.call("PUT", f"/blobs/{sha256}", content=part)
    project = {"name": name, "sha256": packed.sha256, "parts": parts}
    body = {"project": project, "schedules": list(schedules), **more}
    reply = api.post("/schedules/apply", body, expect=expect)
    api.created += [
        c["id"] for c in reply.get("changes", []) if c["action"] == "create" and c["id"]
    ]
    return reply
