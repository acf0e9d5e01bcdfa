"""A project's environment is built once, and its own packages are those that are deployed."""

import subprocess
import sys

import pytest

from tests.support.packages import publish
from tests.support.projects import lock, project_in, write_files
from tickbook.core.errors import Invalid
from tickbook.executors.local.environments import Environments
from tickbook.executors.local.own_packages import VIEW_VARIABLE
from tickbook.runner.failure import StartFailure
from tickbook.sources.header import Header
from tickbook.sources.source import Program

BACKENDS = {
    "uv_build": "uv_build",
    "hatchling": "hatchling.build",
    "setuptools": "setuptools.build_meta",
}


def pyproject(name="acme", more="", backend="uv_build"):
    build = f'[build-system]\nrequires = ["{backend}"]\nbuild-backend = "{BACKENDS.get(backend)}"\n'
    return f'{build if backend else ""}[project]\nname = "{name}"\nversion = "1"\n{more}'


def depending_on(source):
    return pyproject("app", f'dependencies = ["acme"]\n[tool.uv.sources]\nacme = {source}\n', None)


async def ignore(_):
    pass


@pytest.fixture
def run(tmp_path):
    """Runs a command in the folder's project. Returns what it printed, and its environment."""
    environments = Environments(tmp_path / "environments", None)

    async def run_in(root, *words):
        project = project_in(root)
        program = Program("", [], True, project=project)
        prefix = (await environments.for_program("org", program, [], ignore)).prefix
        project.extract(view := tmp_path / f"view-{project.version.sha256}")
        env = {"PATH": str(prefix / "bin"), VIEW_VARIABLE: str(view)}
        return subprocess.check_output(words, env=env, cwd="/", text=True).strip(), prefix

    return run_in


def slow(*values, id):
    return pytest.param(*values, marks=pytest.mark.slow, id=id)


COMMAND = '[project.scripts]\nacme = "acme:main"\n'
LIBRARY, IN_LIBRARY = {"libs/acme/pyproject.toml": pyproject()}, "libs/acme/src/acme"
WORKSPACE = depending_on("{workspace = true}") + '[tool.uv.workspace]\nmembers = ["libs/*"]'
RENAMED = COMMAND + '[tool.setuptools]\npackages = ["acme"]\npackage-dir = {acme = "lib"}'


@pytest.mark.parametrize(
    ("files", "package"),
    [
        pytest.param({}, "acme", id="bare"),
        pytest.param({"pyproject.toml": pyproject(more=COMMAND)}, "src/acme", id="command"),
        pytest.param({"pyproject.toml": WORKSPACE} | LIBRARY, IN_LIBRARY, id="workspace"),
        pytest.param(
            {"pyproject.toml": depending_on('{path = "libs/acme"}')} | LIBRARY,
            IN_LIBRARY,
            id="path",
        ),
        pytest.param({"requirements.txt": "./libs/acme"} | LIBRARY, IN_LIBRARY, id="requirements"),
        slow({"pyproject.toml": pyproject(more=COMMAND, backend="hatchling")}, "acme", id="hatch"),
        slow({"pyproject.toml": pyproject(more=RENAMED, backend="setuptools")}, "lib", id="setup"),
    ],
)
async def test_new_code_runs_in_the_old_environment(run, tmp_path, files, package):
    root, results = write_files(tmp_path / "source", files), []
    has_command = COMMAND in files.get("pyproject.toml", "")
    words = ["acme"] if has_command else ["python", "-c", "import acme; acme.main()"]
    for version in (1, 2):
        write_files(root, {f"{package}/__init__.py": f"def main(): print({version})"})
        results.append(await run(root, *words))

    assert results == [("1", results[0][1]), ("2", results[0][1])]


async def test_the_lock_holds_when_a_newer_version_is_published(run, tmp_path):
    publish(tmp_path / "wheels", "dep", 1, "print(1)")
    index = f'[tool.uv]\nno-index = true\nfind-links = ["{tmp_path}/wheels"]'
    files = {"pyproject.toml": pyproject(more=f'dependencies = ["dep"]\n{index}', backend=None)}
    lock(root := write_files(tmp_path / "source", files))
    publish(tmp_path / "wheels", "dep", 2, "print(2)")

    assert (await run(root, "python", "-c", "import dep"))[0] == "1"
    (root / "uv.lock").unlink()
    assert (await run(root, "python", "-c", "import dep"))[0] == "2"


async def test_a_change_to_an_included_list_builds_again(run, tmp_path):
    root = write_files(tmp_path / "source", {"requirements.txt": "\ufeff-r lists/base.in\r\n"})
    for version in (1, 2):
        publish(tmp_path / "wheels", "dep", version, f"print({version})")
        write_files(root, {"lists/base.in": f"--no-index\n-f {tmp_path}/wheels\ndep=={version}"})
        assert (await run(root, "python", "-c", "import dep"))[0] == str(version)


async def test_a_folder_outside_the_deployed_files_is_refused_as_a_dependency(run, tmp_path):
    write_files(tmp_path, LIBRARY | {f"{IN_LIBRARY}/__init__.py": ""})
    outside = f"acme @ file://{tmp_path}/libs/acme"
    with pytest.raises(StartFailure, match="outside the project"):
        await run(write_files(tmp_path / "listed", {"requirements.txt": outside}), "python")
    with pytest.raises(StartFailure, match="Deploy it as a project"):
        header = Header().with_dependencies([outside])
        await Environments(tmp_path / "scripts", None).provide("org", header, ignore)

    files = {"pyproject.toml": depending_on('{path = "../libs/acme"}')}
    lock(root := write_files(tmp_path / "locked", files))
    with pytest.raises(Invalid, match=r"acme from \.\./libs/acme"):
        project_in(root)


async def test_a_setting_that_uv_would_ignore_is_refused(run, tmp_path):
    files = {"pyproject.toml": pyproject(more="[tool.uv]\nexclude-never = 1", backend=None)}

    with pytest.raises(StartFailure, match="exclude-never"):
        await run(write_files(tmp_path / "source", files), "python")


@pytest.mark.slow
async def test_a_project_gets_the_python_that_it_requires(run, tmp_path):
    wanted = f"3.{sys.version_info.minor + 1}"
    files = {"pyproject.toml": pyproject(more=f'requires-python = ">={wanted}"', backend=None)}

    printed, _ = await run(write_files(tmp_path / "source", files), "python", "--version")

    assert printed.startswith(f"Python {wanted}.")
