"""Makes a project's own packages load from each run's view, and never from the environment.

One environment serves every version of the code. It is built from a temporary copy of the project,
with that copy's packages installed as editable, so that their metadata and commands exist. Each
mention of the copy is then replaced by a variable, which every run sets to its own view.
"""

import json
import re
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from tickbook.runner.failure import StartFailure
from tickbook.sources.bundle import Members

VIEW_VARIABLE = "TICKBOOK_PROJECT_DIR"

_VIEW = f"__import__('os').environ.get({VIEW_VARIABLE!r}, '/dev/null')"


class OwnPackage(NamedTuple):
    distribution: Distribution
    folder: Path
    editable: bool

    def __str__(self) -> str:
        return f"{self.distribution.name} comes from the folder {self.folder}"


def find(site_packages: Path, copy: Path) -> list[OwnPackage]:
    """Refuses one from elsewhere on the worker, whose code no digest would cover."""
    for package in (found := _from_folders(site_packages)):
        if not package.folder.is_relative_to(copy):
            raise StartFailure("dependencies", f"{package}, which is outside the project")
    return found


def refuse_copied_folders(site_packages: Path) -> None:
    """A script's environment is never built again, so it would keep such a folder's old code."""
    for package in _from_folders(site_packages):
        if not package.editable:
            advice = "whose later changes would never run. Deploy it as a project"
            raise StartFailure("dependencies", f"{package}, {advice}")


def point_at_view(site_packages: Path, copy: Path, members: Members) -> None:
    for built in copy.rglob("*.so"):
        if (path := built.relative_to(copy).as_posix()) not in members:
            raise StartFailure(
                "dependencies",
                f"the project compiles {path}, which would not follow a change of its source; "
                "build that package as a wheel, and depend on the wheel",
            )
    packages = find(site_packages, copy)
    for package in packages:
        for file in package.distribution.files or []:
            if file.suffix in (".pth", ".py"):
                _rewrite(site_packages / file, str(copy))
    # Code that no build system installs can be imported from the usual two places.
    usual = "".join(f"{_add_to_path(folder)}\n" for folder in ("", "/src"))
    (site_packages / "zz_tickbook_project.pth").write_text(usual, encoding="utf-8")


def _from_folders(site_packages: Path) -> list[OwnPackage]:
    found = []
    for distribution in distributions(path=[str(site_packages)]):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if "dir_info" in origin:
            folder = Path(unquote(urlsplit(origin["url"]).path)).resolve()
            found.append(OwnPackage(distribution, folder, bool(origin["dir_info"].get("editable"))))
    return found


def _rewrite(file: Path, copy: str) -> None:
    """A build backend names the folder on a line of a .pth file, or in a string of Python."""
    text, named = file.read_text(encoding="utf-8"), re.escape(copy)
    text = re.sub(rf"(?m)^{named}(.*)$", lambda found: _add_to_path(found[1]), text)
    text = re.sub(rf"(['\"]){named}", lambda found: f"{_VIEW} + {found[1]}", text)
    file.write_text(text, encoding="utf-8")


def _add_to_path(folder: str) -> str:
    return f"import sys; sys.path.append({_VIEW} + {folder!r})"
