import os
import pwd
import subprocess

import pytest

from tickbook.cli.crontab import read_crontab

CRONTAB = """\
# m h dom mon dow command
MAILTO="ops@example.com, data@example.com"
30 2 * * mon-fri  cd /srv/app && /usr/bin/python3 nightly_report.py >> /var/log/run.log 2>&1

CRON_TZ=asia/tokyo
MAILTO=""
\t@DAILY\tflock -n /tmp/dump.lock nice -n 19 /usr/bin/pg_dump shop
*/5 * * * * LANG=C pg_dump crm
"""


def read(text, **options):
    return read_crontab(text.encode(), timezone="Europe/Berlin", **options)


def stem(schedule):
    return schedule.name.rpartition("-")[0]


def execute(text):
    (schedule,) = read(text).schedules
    return subprocess.run(
        ["/bin/sh", "-c", schedule.script],
        env={"PATH": os.defpath, "HOME": "/a/runs/folder"},
        input="not for the job",
        capture_output=True,
        text=True,
    )


def test_each_job_gets_a_name_and_the_settings_above_it():
    imported = read(CRONTAB)
    (remark,) = imported.problems
    assert (remark.line, "goes to a file" in remark.message) == (3, True)
    assert [(stem(s), s.cron, s.timezone, len(s.notify)) for s in imported.schedules] == [
        ("nightly-report", "30 2 * * MON-FRI", "Europe/Berlin", 2),
        ("pg-dump", "@daily", "Asia/Tokyo", 0),
        ("pg-dump", "*/5 * * * *", "Asia/Tokyo", 0),
    ]


def test_different_jobs_of_different_crontabs_never_share_a_name():
    crontabs = [
        "@daily if [ -d /a ]; then rsync /a /backup; fi",
        "@daily if [ -d /b ]; then rsync /b /backup; fi",
        "@hourly if [ -d /b ]; then rsync /b /backup; fi",
        "RSYNC_RSH=rsh\n@hourly if [ -d /b ]; then rsync /b /backup; fi",
        "@daily for each in a b; do rsync /$each /backup; done",
    ]
    jobs = [read(text).schedules[0] for text in crontabs]
    assert {stem(job) for job in jobs} == {"rsync"}
    assert len({job.name for job in jobs}) == len(crontabs)
    moved, repeated = read(f"# Moved down.\n{crontabs[0]}\n{crontabs[0]}").schedules
    assert (moved.name, repeated.name) == (jobs[0].name, f"{jobs[0].name}-2")


def test_a_crontab_saved_on_windows_reads_the_same():
    assert read("\ufeff" + CRONTAB.replace("\n", " \r\n").rstrip()) == read(CRONTAB)


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("A = ' x '\nB=$A `id` it's\n@daily echo \"[$A] $B\"\nA=later", "[ x ] $A `id` it's\n"),
        ("SHELL=/bin/bash\n@daily [[ a == a ]] && echo $0", "/bin/bash\n"),
        ("HOME=/usr\n@daily pwd; echo ~", "/usr\n/usr\n"),
        ("@daily echo $HOME", f"{pwd.getpwuid(os.getuid()).pw_dir}\n"),
        ("@daily cat", ""),
        (r"@daily cat%it's $HOME%%100\% \n", "it's $HOME\n\n100% \\n\n"),
        (r"@daily printf '\%s\n' 'a  b' # a remark", "a  b\n"),
    ],
)
def test_the_script_does_what_cron_would(text, printed):
    result = execute(text)
    assert (result.stdout, result.stderr, result.returncode) == (printed, "", 0)


@pytest.mark.parametrize("command", ["exit 3", "exit 3%input"])
def test_the_jobs_exit_status_is_the_scripts(command):
    assert execute(f"@daily {command}").returncode == 3


@pytest.mark.parametrize(
    ("line", "skipped", "says"),
    [
        ("@reboot start.sh", True, "@reboot"),
        ("*/90 * * * * job", True, "@every 90m"),
        ("0 9 * * *", True, "no command"),
        ("0 0 9 * * * job", True, "more than five"),
        ("0 9 * * * root job", True, "system crontab"),
        ("export A=1", True, "not a job"),
        ("RANDOM_DELAY=10", True, "no counterpart"),
        ("MAILTO=root", False, "not a full mail address"),
        ("TZ=Asia/Tokyo", False, "ticks are in Europe/Berlin"),
        ("PGPASSWORD=x", False, "identity's env"),
        ("@daily sudo -u etl job", False, "sudo and su fail"),
        ("@daily pgrep job || job", False, "other processes"),
        ("@daily /usr/bin/ssh host job", False, "~/.ssh"),
        ("@daily job $(date -d yesterday)", False, "WBC_WINDOW_START"),
        ("@daily job >> /var/log/job.log 2>&1", False, "not in the run's log"),
        ("@daily www-data /srv/job", False, "--system"),
        ("@daily psql postgres://etl:hunter2@db/x", False, "holds a password"),
        ("@daily tar cf $(date +%F).tar .", False, "ends at its first %"),
    ],
)
def test_what_cannot_be_carried_over_is_named_by_line(line, skipped, says):
    imported = read(f"@hourly first\n\n{line}\n")
    (problem,) = imported.problems
    assert (problem.line, problem.skipped, stem(imported.schedules[0])) == (3, skipped, "first")
    assert says in str(problem)


def test_jobs_under_an_unknown_zone_are_not_put_in_another():
    imported = read("CRON_TZ=Mars/Olympus\n@daily one\nCRON_TZ=\n@daily two")
    assert [problem.line for problem in imported.problems] == [1, 2]
    assert [(stem(s), s.timezone) for s in imported.schedules] == [("two", "Europe/Berlin")]


def test_another_encoding_matters_only_outside_comments():
    imported = read_crontab("# für\n@daily a\n@daily echo für".encode("latin-1"), timezone="UTC")
    assert len(imported.schedules) == 1
    assert [str(p)[:31] for p in imported.problems] == ["line 3: not imported: not UTF-8"]


def test_a_system_crontab_says_that_its_users_are_not_kept():
    imported = read("17 * * * * www-data cd / && run-parts /etc/cron.hourly", system=True)
    assert "-c 'cd / && run-parts /etc/cron.hourly'" in imported.schedules[0].script
    assert "runs as the worker's user, not as 'www-data'" in str(imported.problems[0])


def test_output_that_is_thrown_away_gets_no_remark():
    assert read("@daily sh /srv/job >/dev/null 2>&1").problems == []


def test_secrets_reach_the_job_through_an_identity_and_no_script(cli, api):
    cli.write(
        "crontab",
        "@yearly true\nPGPASSWORD='hunter 2'\nDB=postgres://u:swordfish@db/x\n"
        "@yearly API_TOKEN=abc123xyz printenv PGPASSWORD DB API_TOKEN | wc -c\n",
    )
    written = cli("import", "crontab", "crontab", "--timezone", "UTC").stdout
    assert not any(secret in written for secret in ("hunter", "swordfish", "abc123xyz"))
    cli.write("jobs.yaml", written)
    plain, secret = (each["id"] for each in cli.json("apply", "jobs.yaml")["changes"])
    api.created += [plain, secret]
    shown = api.schedule(plain)
    assert (shown["windows"], shown["clock_change"]) == ("whole", "once")
    assert shown["timeout_seconds"] > 365 * 86400
    assert shown["run_as"] != api.schedule(secret)["run_as"]
    assert api.logs(api.ended(api.run_now(secret))["id"]).strip() == "47"
