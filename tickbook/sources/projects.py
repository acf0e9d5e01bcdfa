"""One version of a project, as an executor gets it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from tickbook.core.runs import ProjectVersion
from tickbook.sources import bundle
from tickbook.sources.bundle import Members
from tickbook.sources.requirements import Requirements
from tickbook.sources.scripts import Cached


@dataclass(frozen=True)
class Contents:
    members: Members
    requirements: Requirements

    @classmethod
    def read(cls, archive: IO[bytes]) -> "Contents":
        """Raises Invalid or TooLarge if the archive is not a project that can run."""
        members = bundle.read_members(archive)
        needs = Requirements.of(members, lambda path: bundle.read_content(archive, members[path]))
        return cls(members, needs)


@dataclass(frozen=True)
class Project:
    name: str
    version: ProjectVersion
    file: Cached
    """The bundle."""
    contents: Contents = field(compare=False, repr=False)

    def extract(self, folder: Path) -> None:
        members = self.contents.members
        for path in ("", *sorted(bundle.folders_of(members))):
            (folder / path).mkdir()
        with self.file.path.open("rb") as archive:
            for path, member in members.items():
                bundle.write_member(archive, member, f"{folder}/{path}")
