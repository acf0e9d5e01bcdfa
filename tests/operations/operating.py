"""What an operator has at hand: the command line, and the database itself."""

import json
import subprocess

from prometheus_client.parser import text_string_to_metric_families

from tests.support.client import zipped
from tests.support.stack import TICKBOOK


def tickbook(env, *words, expect=0):
    done = subprocess.run(
        [*TICKBOOK, *map(str, words)], env=env, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def doctor(env, expect):
    """The findings, by check."""
    findings = json.loads(tickbook(env, "doctor", "--json", expect=expect).stdout)
    assert all(finding["remedy"] for finding in findings if finding["level"] != "ok")
    return {finding["check"]: finding for finding in findings}


def faults(findings):
    return {check for check, finding in findings.items() if finding["level"] == "fault"}


def scrape(http, **labels):
    """The values of the series that have exactly these labels, by name."""
    families = text_string_to_metric_families(http.get("/metrics").raise_for_status().text)
    return {s.name: s.value for family in families for s in family.samples if s.labels == labels}


def install_feed(api, name):
    """An incremental command that returns one new item a run, and needs the secret `feed`."""
    command = {
        "id": f"{name}.fetch",
        "input_schema": {"since": {"type": "string"}},
        "output_schema": {"items": "array"},
        "schedulable": {"max_runtime_minutes": 1},
        "incremental": {
            "since_param": "since",
            "items_field": "items",
            "cursor_field": "id",
            "watermark_from": "at",
            "initial": "now",
            "lookback_seconds": 60,
        },
    }
    handler = f"""
        from datetime import UTC, datetime

        def {name}_fetch(inputs, context):
            print("fetching")
            assert context.connections["feed"] == "throwaway-password"
            return {{"items": [{{"id": context.run_id, "at": datetime.now(UTC)}}]}}
        """
    manifest = {"id": f"test/{name}", "version": "1.0.0", "commands": [command]}
    api.call("POST", "/modules", content=zipped(manifest, handler))
    api.post("/identities", {"name": name, "connections": {"feed": "throwaway-password"}})
    return {"definition": {"command": command["id"]}, "run_as": name}
