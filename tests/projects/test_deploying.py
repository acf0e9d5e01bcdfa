"""Projects from `apply` to the receipt."""

import hashlib
import io
import json
import tarfile
import zipfile
from datetime import timedelta

import asyncpg

from tests.support.client import A_DAY, SELDOM, unique
from tests.support.projects import deploy, git, lock, write_files
from tests.support.waiting import wait_for
from tests.team.samples import module
from tickbook.sources.packing import pack
from tickbook.store import catalog, projects

PYPROJECT = """[project]
name = "acme"
version = "1"
requires-python = ">=3.11"
[build-system]
requires = ["uv_build"]
build-backend = "uv_build"
"""


def schedule(name, *words, **fields):
    return {"name": name, "definition": {"run": list(words)}, **SELDOM, **fields}


def ran(api, name):
    run = api.ended(api.run_now(name), 90)
    assert run["state"] == "SUCCEEDED", (run["reason"], api.logs(run["id"]))
    return api.logs(run["id"]), run


def test_a_repository_is_deployed_changed_and_rolled_back(cli, api):
    name, root = unique(), cli.folder / "repo"
    words = '[python, -m, acme.job, "{day: ${window_start:%d %H}}"]'
    files = {
        "pyproject.toml": PYPROJECT,
        "src/acme/__init__.py": "RATE = 1",
        "src/acme/job.py": "import acme, sys; print(acme.RATE, sys.prefix, *sys.argv[1:], sep='|')",
        "tickbook.yaml": f"""project: {{name: {name}}}
schedules:
  - {{name: {name}, interval: 300d, timezone: Asia/Tokyo, args: ["${{window_end}}"],
     definition: {{run: {words}}}}}""",
    }
    lock(write_files(root, files))
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        git(root, *step)
    assert f"Uploading {name}" in cli("apply", "repo/tickbook.yaml").stderr
    api.created.append(name)
    log, first = ran(api, name)
    rate, environment, *arguments = log.strip().split("|")
    assert (rate, arguments) == ("1", ["{day: 01 09}", "${window_end}"])
    assert first["project_commit"] == git(root, "rev-parse", "HEAD")

    write_files(root, {"src/acme/__init__.py": "RATE = 2"})
    assert "changed  src/acme/__init__.py" in cli("apply", "repo/tickbook.yaml", "--dry-run").stdout
    assert api.get(f"/projects/{name}")["sha256"] == first["project_sha256"]
    cli("apply", "repo/tickbook.yaml")
    log, second = ran(api, name)
    assert log.startswith(f"2|{environment}|") and second["epoch"] == 1
    assert second["project_commit"] is None
    signed = [e["outcome"]["project_sha256"] for e in api.events(name) if "outcome" in e]
    assert signed == [first["project_sha256"], pack(root).sha256]

    bundle = api.http.get(f"/v1/projects/{name}/bundles/{signed[0]}").content
    assert hashlib.sha256(bundle).hexdigest() == signed[0]
    with tarfile.open(fileobj=io.BytesIO(bundle)) as archive:
        assert archive.extractfile("src/acme/__init__.py").read() == b"RATE = 1"
    cli("project", "rollback", name, first["project_commit"][:8])
    assert ran(api, name)[0].startswith("1|")

    write_files(root, {"pyproject.toml": PYPROJECT.replace('"1"', '"2"')})
    assert "uv.lock is out of date" in cli.refused("apply", "repo/tickbook.yaml")
    assert api.get(f"/projects/{name}")["sha256"] == signed[0]


def test_a_file_with_an_error_leaves_no_module_workflow_pool_or_project(cli, api):
    name = unique()
    zipfile.ZipFile(io.BytesIO(module("shipped"))).extractall(cli.folder / "shop")

    def write(timing):
        text = f"""project: {{name: {name}, root: .}}
modules: [shop]
pools: {{{name}: 2}}
workflows:
  - name: {name}
    definition: {{command: shipped.fetch, deliver: {{run: [sh, store.sh]}}}}
schedules:
  - {{name: {name}, workflow: {name}, pool: {name}, {timing}}}"""
        write_files(cli.folder, {"all.yaml": text, "store.sh": 'cat "$TICKBOOK_INPUT_FILE"'})

    write("cron: '@reboot'")
    assert "Nothing was applied" in cli.refused("apply", "all.yaml")
    for kind in ("projects", "pools", "workflows"):
        api.call("GET", f"/{kind}/{name}", expect=404)
    api.call("GET", "/modules/shipped", expect=404)

    write("interval: 300d")
    window = ("--from", A_DAY["window_start"], "--to", A_DAY["window_end"])
    tried = cli("try", "all.yaml", name, *window, TICKBOOK_URL="").stdout
    made = cli.json("apply", "all.yaml")["catalog"]
    api.created.append(name)
    assert [change["kind"] for change in made] == ["project", "module", "workflow", "pool"]
    log, run = ran(api, name)
    assert json.loads(log) == json.loads(tried)
    assert [item["id"] for item in json.loads(log)] == [0, 1, 2, 3, 4]
    assert run["project_sha256"] == api.get(f"/projects/{name}")["sha256"]


def test_schedules_belong_to_their_project(api, tmp_path):
    ours, theirs, loose = unique(), unique(), api.create(**SELDOM)
    for name in (ours, theirs):
        deploy(api, name, tmp_path, [schedule(name, "true")])

    def archived(reply):
        return [change["id"] for change in reply["changes"] if change["action"] == "archive"]

    planned = deploy(api, ours, tmp_path, prune=True, dry_run=True)
    assert archived(planned) == [api.schedule(ours)["id"]]
    planned = api.post("/schedules/apply", {"schedules": [], "prune": True, "dry_run": True})
    assert loose in archived(planned) and api.schedule(ours)["id"] not in archived(planned)

    exported = api.post("/schedules/apply", api.get("/schedules/export"))
    assert {change["action"] for change in exported["changes"]} == {"none"}
    assert not exported["catalog"]

    taken = [schedule(theirs, "true")]
    assert theirs in deploy(api, ours, tmp_path, taken, expect=409)["detail"]
    api.post("/schedules/apply", {"schedules": taken}, expect=409)
    api.call("DELETE", f"/projects/{theirs}", expect=409)
    deploy(api, ours, tmp_path, taken, take_over=True)
    assert api.schedule(theirs)["project"] == ours
    api.call("DELETE", f"/projects/{theirs}")


def test_new_code_does_not_run_as_another_person(api, tmp_path):
    name, admin = unique(), api.member("admin")
    deploy(api, name, tmp_path, [schedule(name, "true")])
    write_files(tmp_path, {"new": ""})

    assert deploy(admin, name, tmp_path, expect=403)["code"] == "must_take_over"
    assert api.get(f"/projects/{name}")["files"] == 0
    deploy(admin, name, tmp_path, take_over=True)
    assert api.schedule(name)["run_as"] == admin.get("/me")["id"]


def test_ticks_during_deploys_each_see_one_whole_version_whatever_others_did(api, tmp_path):
    name, versions = unique(), {}
    job = "cat f/* | sort | uniq -c; echo spoiled > f/1; chmod 0 f/2; rm f/3; echo extra > f/x"
    ticking = schedule(name, "sh", "-c", job, interval="1s", skip_if_running=False)
    for version in ("a", "b", "c"):
        write_files(tmp_path, {f"f/{n}": f"{version}\n" for n in range(100)})
        deploy(api, name, tmp_path, [ticking])
        versions[pack(tmp_path).sha256] = version
        wait_for(
            lambda: len(versions) <= len({r["project_sha256"] for r in api.runs(name)} - {None})
        )
    api.settle(name)

    for run in api.runs(name):
        assert api.logs(run["id"]).split() == ["100", versions[run["project_sha256"]]]


async def test_a_bundle_is_kept_for_as_long_as_the_output_of_its_runs(api, stack, tmp_path):
    name, digests = unique(), []
    for version in ("old", "new"):
        deploy(api, name, write_files(tmp_path, {name: version}), [schedule(name, "true")])
        digests.append(ran(api, name)[1]["project_sha256"])

    async def kept():
        await projects.expire(pool, timedelta(days=30))
        await pool.execute(
            "UPDATE blobs SET stored_at = '2020-01-01' WHERE sha256 = ANY($1)", parts
        )
        await catalog.drop_unused_blobs(pool)
        bundles = (api.http.get(f"/v1/projects/{name}/bundles/{each}") for each in digests)
        return [hashlib.sha256(b.content).hexdigest() for b in bundles if b.is_success]

    async with asyncpg.create_pool(stack.database_url, min_size=1) as pool:
        ours = "SELECT array_agg(part) FROM bundles, unnest(parts) AS part WHERE project = $1"
        parts, run = await pool.fetchval(ours, name), api.runs(name)[0]["id"]
        replaced = "UPDATE bundles SET replaced_at = '2020-01-02' WHERE sha256 = $1"
        await pool.execute(replaced, digests[0])
        await pool.execute("UPDATE runs SET due_at = '2020-01-01' WHERE id = $1", run)
        assert await kept() == digests
        await pool.execute("UPDATE runs SET ended_at = '2020-01-03' WHERE id = $1", run)
        assert await kept() == digests[1:]


def test_an_identitys_variables_reach_a_command_and_its_secrets_are_masked(cli, api):
    name = unique()
    cli.write("prod.env", '\ufeff# Ours\r\nexport PGHOST=db.internal\r\nPGPASSWORD="hunter 22"\r\n')
    assert cli.json("identity", "create", name, "--env", "prod.env")["env"] == [
        "PGHOST",
        "PGPASSWORD",
    ]
    job = 'ls -A; echo "$PGHOST $PGPASSWORD ${#PGPASSWORD}"; test $0 != ' + A_DAY["window_end"]
    api.create(**schedule(name, "sh", "-c", job, "${window_end}", run_as=name))
    failed = api.ended(api.run_now(name))
    api.ended(api.run_now(name, **A_DAY | {"window_end": "2026-02-01T00:00:00Z"}))

    found = cli("run", "logs", name, "--failed")
    assert found.stdout == "db.internal *** 9\n" and failed["id"] in found.stderr
    for env in ({"WBC_WINDOW_END": "x"}, {"TICKBOOK_X": "x"}, {"A=B": "x"}, {"A": "\0"}):
        api.patch(f"/identities/{name}", {"env": env}, expect=422)


def test_a_script_of_any_ending_needs_only_its_first_line(api):
    for ending, source in (
        (".awk", "#!/usr/bin/awk -f\nBEGIN { print 42 }"),
        ("", "#!/usr/bin/env python3\r\nprint(42)"),
        (".bash", "#!/bin/bash\r\necho 42\r\n"),
    ):
        assert api.logs(api.ended(api.start(source.encode(), ending))["id"]) == "42\n"
    refused = api.post("/runs", {"definition": {"uri": api.script("1", ".R")}}, expect=422)
    assert "#! line" in refused["detail"]
