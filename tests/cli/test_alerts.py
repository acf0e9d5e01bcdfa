from tests.support.client import unique
from tests.support.receiver import receiving

FILE = """\
schedules:
  - name: {name}
    cron: "0 0 LW * *"
    timezone: Asia/Tokyo
    calendar: {{holidays: jp, except: [2027-12-24]}}
    clock_change: once
    deadline_seconds: 7200
    notify: ["channel:{name}"]
    script_text: "true"
"""


def test_a_calendar_a_deadline_and_a_channel_from_a_file_and_from_options(cli, api):
    name = unique()
    cli.write("jobs.yaml", FILE.format(name=name))
    assert "tickbook channel set" in cli("apply", "jobs.yaml").stderr
    api.created.append(api.schedule(name)["id"])
    with receiving() as service:
        assert "whsec_" in cli("channel", "set", name, stdin=f"{service.url}\r\n").stdout
        cli("channel", "test", name)
    assert "except:\n        - '2027-12-24'" in cli("export").stdout

    edited = cli.json("schedule", "edit", name, "--holidays", "US")
    assert edited["calendar"] == {"holidays": "US", "except": ["2027-12-24"]}
    assert (edited["clock_change"], edited["deadline_seconds"]) == ("once", 7200)
    shown = cli("preview", name, "--after", "2027-05-01T00:00:00Z")
    assert "No tick on 2027-05-31: Memorial Day" in shown.stderr

    run = cli.json("run-now", name, "--from", "2026-01-01", "--to", "2026-01-02")
    assert run["window_start"] == "2025-12-31T15:00:00Z"
