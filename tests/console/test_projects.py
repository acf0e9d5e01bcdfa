"""A command line, its project and an identity's variables, in a browser."""

from playwright.sync_api import expect

from tests.console.steps import fill, pick, press
from tests.support.client import unique
from tests.support.projects import deploy, write_files


def test_a_command_line_runs_in_its_project_with_its_identitys_variable(page, api, tmp_path):
    name = unique()
    deploy(api, name, write_files(tmp_path, {"job.sh": 'echo "$1 $PGHOST"'}))
    identity = api.post("/identities", {"name": name})["id"]
    page.goto(f"/settings/identities/{identity}")
    fill(page, "Variable", "PGHOST")
    fill(page, "Its value", "db.internal")
    press(page, "Save variable")
    expect(page.get_by_role("cell", name="PGHOST", exact=True)).to_be_visible()

    page.goto("/schedules/new")
    fill(page, "Name", name)
    pick(page, "Command line")
    fill(page, "Program and its words", "sh job.sh 'in ${window_start:%Y}'")
    page.locator("[name=project]").select_option(name)
    page.get_by_text("Runtime, identity and budget").click()
    page.locator("[name=run_as]").select_option(identity)
    expect(page.locator("#preview")).to_contain_text("09:00")
    press(page, "Create schedule")
    expect(page.locator("aside")).to_contain_text(f"Project{name}")
    api.created.append(name)

    run = api.ended(api.run_now(name))
    page.goto(f"/runs/{run['id']}")
    expect(page.locator("#log")).to_have_text("in 2026 db.internal")
    expect(page.locator("#receipt dl")).to_contain_text(api.get(f"/projects/{name}")["sha256"])
