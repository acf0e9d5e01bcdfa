"""What an export proves about a schedule's inputs."""

import json

import pytest

from tests.support.pipeline import Pipeline
from tests.support.receipts import KEYS, SIGNER, signed
from tests.support.world import at, span
from tickbook.cli.verify import verify as verify_command
from tickbook.core import commands as c
from tickbook.core import events as e
from tickbook.core.terms import Edge
from tickbook.receipts.envelope import NotAuthentic
from tickbook.receipts.verify import verify


def chain(start="00:00"):
    pipeline = Pipeline(at(start))
    pipeline.add_ingest("ingest", "*/30 * * * *", since=at("2025-12-31T00:00"))
    pipeline.add("rollup", "0 * * * *", [Edge(schedule_id="ingest", lookback_seconds=600)])
    pipeline.add("report", "0 */2 * * *", ["rollup"])
    return pipeline.run_until("06:10")


@pytest.fixture
def pipeline():
    return chain()


@pytest.fixture
def run_verify(tmp_path, capsys):
    def run(lines, **options):
        (tmp_path / "key.pem").write_text(SIGNER.public_pem)
        (tmp_path / "export").write_bytes(b"\n".join(lines))
        status = verify_command(tmp_path / "export", key=tmp_path / "key.pem", **options)
        return status, "".join(capsys.readouterr())

    return run


def test_it_proves_that_each_window_ran_after_inputs_that_still_stand(pipeline, run_verify):
    status, said = run_verify(pipeline.export("report", "ingest", "rollup"), require_coverage=True)
    assert status == 0
    assert "each covered window ran after its inputs, and none has changed since" in said


@pytest.mark.parametrize(("names", "lacking"), [([], "rollup"), (["rollup"], "ingest")])
def test_a_missing_journal_fails(pipeline, run_verify, names, lacking):
    status, said = run_verify(pipeline.export("report", *names))
    assert status == 1
    assert f"the journal of {lacking} is missing; export it with --upstream" in said


def test_an_older_journal_fails(pipeline):
    with pytest.raises(NotAuthentic, match="journal of rollup is too old"):
        verify(pipeline.export("report", "ingest", "rollup")[:-1], KEYS)


def test_a_foreign_journal_fails(pipeline):
    with pytest.raises(NotAuthentic, match="journal of ingest is another one"):
        verify(pipeline.export("report", "rollup") + chain("00:01").export("ingest"), KEYS)
    pipeline.add("stranger", "1h")
    with pytest.raises(NotAuthentic, match="no schedule in the export relies on stranger"):
        verify(pipeline.export("report", "rollup", "ingest", "stranger"), KEYS)
    with pytest.raises(NotAuthentic, match="twice"):
        verify(pipeline.export("report", "rollup", "ingest", "rollup"), KEYS)


def test_a_window_is_stale_if_anything_upstream_has_changed_since(pipeline, run_verify):
    before = pipeline.export("report", "rollup")
    pipeline.rows.append(at("01:55"))
    lines = before + pipeline.run_until("06:40").export("ingest")
    assert verify(lines, KEYS).stale == [(span("00:00", "04:00"), "rollup")]

    status, said = run_verify(lines, require_coverage=True)
    assert status == 1 and "its input rollup has changed since" in said
    assert json.loads(run_verify(lines, as_json=True)[1])["covered_seconds"] == 7200


def test_a_run_that_came_before_its_input_was_covered_proves_nothing():
    pipeline = Pipeline(at("00:00"))
    pipeline.add("source", "0 * * * *", script=lambda run: (600, "SUCCEEDED"))
    report = pipeline.add("report", "0 * * * *", ["source"])
    pipeline.run_until("01:01")
    report.send(c.Rerun(window_start=at("00:00"), force=True))
    assert pipeline.run_until("01:05").verify("report").forced == [span("00:00", "01:00")]

    def unforced(event):
        if not isinstance(event, e.AttemptOpened | e.AttemptEnded):
            return event
        return event.model_copy(update={"run": event.run.model_copy(update={"forced": False})})

    lies = signed(map(unforced, report.events), SIGNER, "report")
    for end in ("01:06", "01:30"):  # Before its input is covered, and after.
        verdict = verify(lies + pipeline.run_until(end).export("source"), KEYS)
        assert verdict.stale == [(span("00:00", "01:00"), "source")]


def test_of_a_batch_only_the_entries_whose_input_has_changed_are_stale(pipeline):
    pipeline.nodes["rollup"].backfill("00:00", "06:00", redo=True, batch=10)
    pipeline.run_until("06:20").nodes["rollup"].rerun("04:00")
    before = pipeline.run_until("06:25").export("rollup")
    pipeline.rows.append(at("02:15"))
    lines = before + pipeline.run_until("06:40").export("ingest")
    assert verify(lines, KEYS).stale == [(span("02:00", "03:00"), "ingest")]
