"""What a script gets, and how its run ends."""

import hashlib
import io
import json
import zipapp
from pathlib import Path

import psutil
import pytest

from tests.support import wait_for
from tests.support.client import SELDOM, unique
from tickbook.core.limits import LOG_END_BYTES


def alive(marker):
    processes = psutil.process_iter(["cmdline"])
    return [process for process in processes if marker in (process.info["cmdline"] or [])]


def test_a_script_gets_its_args_input_and_a_clean_environment(api):
    args = ["two words", "$(id)", "", "é\n*", "-x"]
    source = """
        import json, os, sys
        try:
            import temporalio
        except ImportError:
            temporalio = None
        seen = {
            "args": sys.argv[1:],
            "input": json.load(open(os.environ["TICKBOOK_INPUT_FILE"])),
            "connections": json.load(open(os.environ["TICKBOOK_CONNECTIONS_FILE"])),
            "variables": sorted(os.environ),
            "folder": [os.getcwd(), os.listdir()],
            "shares_our_packages": bool(temporalio),
        }
        json.dump(seen, open(os.environ["TICKBOOK_OUTPUT_FILE"], "w"))
    """
    run = api.ended(api.start(source, ".py", args=args, input={"n": [1, "\0é"]}))
    seen = api.get(f"/runs/{run['id']}/output")
    assert (seen["args"], seen["input"], seen["connections"]) == (args, {"n": [1, "\0é"]}, {})
    ours = {name for name in seen["variables"] if name.startswith("TICKBOOK_")}
    assert ours == {"TICKBOOK_INPUT_FILE", "TICKBOOK_OUTPUT_FILE", "TICKBOOK_CONNECTIONS_FILE"}
    assert "AWS_SECRET_ACCESS_KEY" in seen["variables"]
    assert "PYTEST_CURRENT_TEST" not in seen["variables"]
    assert not seen["shares_our_packages"]
    assert seen["folder"][1] == []
    wait_for(lambda: not Path(seen["folder"][0]).exists())
    assert run["output_sha256"] == hashlib.sha256(json.dumps(seen).encode()).hexdigest()


def test_a_zipped_python_application_runs(api, tmp_path):
    (tmp_path / "__main__.py").write_text("print('zipped')")
    zipapp.create_archive(tmp_path, archive := io.BytesIO())
    assert api.logs(api.ended(api.start(archive.getvalue(), ".pyz"))["id"]) == "zipped\n"


@pytest.mark.parametrize("ending", [".sh", ".py"])
def test_a_script_saved_on_windows_runs_the_same(api, ending):
    source = b"#!/bin/bash\necho same\n" if ending == ".sh" else b"# first\nprint('same')\n"
    run = api.ended(api.start(b"\xef\xbb\xbf" + source.replace(b"\n", b"\r\n"), ending.upper()))
    assert (run["state"], api.logs(run["id"])) == ("SUCCEEDED", "same\n")


def test_a_failure_keeps_its_exit_code_and_both_streams(api):
    run = api.ended(api.start("echo out; echo err >&2; exit 7"))
    assert (run["state"], run["exit_code"], api.logs(run["id"])) == ("FAILED", 7, "out\nerr\n")


@pytest.mark.parametrize(
    ("writing", "cause"),
    [
        ('echo "{nope" > "$TICKBOOK_OUTPUT_FILE"', "not JSON"),
        ('ln -s /etc/hostname "$TICKBOOK_OUTPUT_FILE"', "not a plain file"),
        ('mkfifo "$TICKBOOK_OUTPUT_FILE"', "not a plain file"),
        ('truncate -s 257M "$TICKBOOK_OUTPUT_FILE"', "256 MiB"),
    ],
)
def test_an_output_that_cannot_be_kept_fails_the_run_by_name(api, writing, cause):
    run = api.ended(api.start(writing))
    assert run["state"] == "FAILED"
    assert run["reason"].startswith("unreadable_output") and cause in run["reason"]


def test_a_log_can_be_followed_while_the_script_runs(api, tmp_path):
    run = api.start(f'echo first; while [ ! -e "{tmp_path}/go" ]; do sleep 0.05; done; echo last')
    with api.http.stream("GET", f"/v1/runs/{run}/logs", params={"follow": True}) as reply:
        lines = reply.iter_lines()
        assert (next(lines), api.run(run)["state"]) == ("first", "RUNNING")
        (tmp_path / "go").touch()
        assert list(lines) == ["last"]
    assert api.http.get(f"/v1/runs/{run}/logs", params={"offset": 3}).text == "st\nlast\n"


def test_a_flood_of_output_keeps_both_ends_and_says_so(api):
    run = api.ended(api.start("echo begin; yes flood | head -c 300000000; echo; echo end"), 90)
    log = api.logs(run["id"])
    assert run["state"] == "SUCCEEDED"
    assert log.startswith("begin\n") and log.endswith("\nend\n") and "left out" in log
    assert 0 < len(log) - 2 * LOG_END_BYTES < 1000


@pytest.mark.parametrize(("ending", "state"), [("cancel", "CANCELLED"), ("timeout", "TIMED_OUT")])
def test_no_descendant_outlives_a_cancel_or_a_timeout(api, ending, state):
    marker = f"600.{int(unique()[-6:], 16)}"
    limit = {"timeout_seconds": 3} if ending == "timeout" else {}
    run = api.start(f"setsid sleep {marker} & sleep {marker} & wait", **limit)
    wait_for(lambda: len(alive(marker)) >= 2)
    if ending == "cancel":
        api.post(f"/runs/{run}/cancel")
    assert api.ended(run)["state"] == state
    assert not alive(marker)


def test_an_ended_run_cannot_be_cancelled(api):
    run = api.ended(api.start("true"))
    assert api.post(f"/runs/{run['id']}/cancel", expect=409)["code"] == "run_ended"


def test_an_overwrite_in_s3_changes_the_next_run(api, s3):
    bucket = s3.create_bucket()
    schedule = api.create(definition={"uri": s3.put(bucket, "a/job.py", "print(1)")}, **SELDOM)
    for source in ("print(1)", "print(1)", "print(2)"):
        s3.put(bucket, "a/job.py", source)
        run = api.ended(api.run_now(schedule))
        assert api.logs(run["id"]) == f"{source[6]}\n"
        assert run["script_sha256"] == hashlib.sha256(source.encode()).hexdigest()


def test_a_missing_key_is_a_failed_start_and_five_disable_the_schedule(api, s3):
    bucket = s3.create_bucket()
    schedule = api.create(definition={"uri": f"s3://{bucket}/job.sh"})
    wait_for(lambda: api.schedule(schedule)["state"] == "AUTO_DISABLED", 60)
    failures = api.entries(schedule, state="FAILED")
    assert {entry["reason"] for entry in failures} == {
        f"script_missing: s3://{bucket}/job.sh does not exist (404)"
    }
    assert len(failures) == api.schedule(schedule)["failed_starts"] == 5

    s3.put(bucket, "job.sh", "true")
    assert api.resume(schedule)["failed_starts"] == 0
    api.entries(schedule, state="SUCCEEDED")
    api.entries(schedule, kind="gap", reason="auto_disabled")


def test_a_403_is_a_failed_start_even_for_a_script_that_ran_before(api, s3):
    bucket = s3.create_bucket()
    schedule = api.create(definition={"uri": s3.put(bucket, "job.sh", "true")}, **SELDOM)
    assert api.ended(api.run_now(schedule))["state"] == "SUCCEEDED"
    s3.forbid(bucket)
    run = api.ended(api.run_now(schedule))
    assert (run["state"], run["started_at"]) == ("FAILED", None)
    assert run["reason"].startswith("script_unreadable") and "403" in run["reason"]


def test_a_pinned_script_runs_only_with_that_content(api):
    key = f"{unique()}.sh"
    pinned = {"uri": api.script("true", key=key), "sha256": hashlib.sha256(b"true").hexdigest()}
    schedule = api.create(definition=pinned, **SELDOM)
    assert api.ended(api.run_now(schedule))["state"] == "SUCCEEDED"
    api.script("false", key=key)
    assert api.ended(api.run_now(schedule))["reason"].startswith("script_changed")
