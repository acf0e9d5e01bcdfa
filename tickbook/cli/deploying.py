"""Packs and uploads what a file for `apply` names: its project, modules and scripts."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from time import monotonic
from typing import IO, NamedTuple

from tickbook.cli.client import Client, Refused, segment
from tickbook.cli.output import Json, note, size
from tickbook.cli.schedule_file import ProjectFolder
from tickbook.core.errors import TickbookError
from tickbook.executors.local.locks import check_lock
from tickbook.sources import modules
from tickbook.sources.bundle import Members
from tickbook.sources.manifest import Manifest
from tickbook.sources.packing import Packed, clean_commit, pack
from tickbook.sources.requirements import Requirements

_PROGRESS_SECONDS = 1


class Blob(NamedTuple):
    sha256: str
    size_bytes: int
    open: Callable[[], IO[bytes]]

    @classmethod
    def of(cls, content: bytes) -> "Blob":
        return cls(hashlib.sha256(content).hexdigest(), len(content), partial(BytesIO, content))


@dataclass(frozen=True)
class LocalProject:
    name: str
    packed: Packed
    blobs: list[Blob]
    commit: str | None

    @classmethod
    def pack(cls, folder: ProjectFolder) -> "LocalProject":
        """Also refuses a project whose lock file is out of date."""
        try:
            packed = pack(folder.root)
            needs = Requirements.of(packed.members, lambda name: (folder.root / name).read_bytes())
            if needs.is_locked:
                check_lock(folder.root, needs)
        except TickbookError as error:
            raise error.within(f"the project {folder.name}") from None
        commit = clean_commit(folder.root, packed.members)
        return cls(folder.name, packed, list(map(Blob.of, packed.parts)), commit)

    def body(self) -> Json:
        parts = [blob.sha256 for blob in self.blobs]
        sha256 = self.packed.sha256
        return {"name": self.name, "sha256": sha256, "parts": parts, "commit": self.commit}

    def changed_files(self, client: Client) -> dict[str, list[str]]:
        """How it differs from what is deployed."""
        try:
            deployed = client.get(f"/projects/{segment(self.name)}/files")["files"]
        except Refused as error:
            if error.code != "not_found":
                raise
            deployed = {}
        return _differences(deployed, self.packed.members)


def pack_module(folder: Path) -> tuple[Blob, Manifest]:
    archive = modules.pack(folder)
    try:
        return Blob.of(archive), modules.inspect(archive)
    except TickbookError as error:
        raise error.within(f"the module {folder}") from None


def upload(client: Client, blobs: Iterable[Blob], what: str | None = None) -> None:
    """Send those that the server lacks. Progress is shown as lines, which suit a CI log too."""
    by_digest = {blob.sha256: blob for blob in blobs}
    if not by_digest:
        return
    wanted = client.post("/blobs/missing", {"sha256": list(by_digest)})["missing"]
    total, sent, shown_at = sum(by_digest[sha256].size_bytes for sha256 in wanted), 0, monotonic()
    if what and wanted:
        whole = sum(blob.size_bytes for blob in by_digest.values())
        note(f"Uploading {what}: {size(total)} of its {size(whole)} is new.")
    for sha256 in wanted:
        with by_digest[sha256].open() as content:
            client.call("PUT", f"/blobs/{sha256}", content)
        sent += by_digest[sha256].size_bytes
        if monotonic() - shown_at > _PROGRESS_SECONDS:
            note(f"Uploaded {size(sent)} of {size(total)} ({100 * sent // total}%).")
            shown_at = monotonic()


def _differences(before: dict[str, str], after: Members) -> dict[str, list[str]]:
    return {
        "added": sorted(after.keys() - before.keys()),
        "changed": [
            path for path in after if path in before and before[path] != after[path].version
        ],
        "removed": sorted(before.keys() - after.keys()),
    }
