import codecs
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tickbook.cli.schedule_file import read_schedule_file, write_schedule_file
from tickbook.cli.uploads import LocalScript
from tickbook.core.errors import TickbookError

CLEAN = """\
schedules:
  - name: café
    cron: 0 9 * * *
    script_text: |
      echo one
      echo two
"""


def read(text, folder=Path()):
    content = text.encode() if isinstance(text, str) else text
    return [listed.body for listed in read_schedule_file(content, folder).schedules]


def one(fields):
    return read(f"schedules:\n  - {{name: a, {fields}}}")[0]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("cron: ", "cron:\t").replace("café", "café \t").encode(),
        f"---\n# Ours.\n\n{CLEAN}...\n".encode(),
        CLEAN.replace("script_text", "scriptText").replace("cron", "Cron").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved):
    script = LocalScript("job.sh", b"echo one\necho two\n")
    assert read(saved) == [{"name": "café", "cron": "0 9 * * *", "definition": {"uri": script}}]


def test_arguments_and_names_stay_as_typed():
    words = ["no", "on", "09:00", "010", "2026-01-31", "1.10", "1e3", "null", "true", "0x1F"]

    assert one(f"args: [{', '.join(words)}]")["args"] == words
    assert read("schedules:\n- name: 007\n- name: no") == [{"name": "007"}, {"name": "no"}]


def test_input_has_the_types_of_json_and_is_otherwise_text():
    typed = "{country: NO, at: 09:00, zip: 010, day: 2026-01-31, n: 10, x: 1e-3, on: true, 5: ~}"

    assert one(f"input: {typed}")["input"] == {
        **{"country": "NO", "at": "09:00", "zip": "010", "day": "2026-01-31"},
        **{"n": 10, "x": 0.001, "on": True, "5": None},
    }


def test_switches_and_counts_take_their_field_s_type():
    body = one("paused: no, autoRecover: On, retries: 010, notify: a@b.example, region: ")

    assert body == {
        "name": "a",
        "paused": False,
        "auto_recover": True,
        "retries": 10,
        "notify": ["a@b.example"],
    }


def test_anchors_share_settings_and_own_keys_win():
    text = "x-usual: &u {retries: 2, interval: 1h}\nschedules:\n- {retries: 5, <<: *u, name: a}"

    assert read(text) == [{"name": "a", "retries": 5, "interval": "1h"}]


def test_scripts_are_found_beside_the_file(tmp_path):
    (tmp_path / "job.py").touch()
    text = """schedules:
      - {name: a, script: job.py}
      - {name: b, definition: {command: c, sha256: null, deliver: {script: job.py}}}"""

    script = {"uri": LocalScript("job.py", tmp_path / "job.py")}
    assert [body["definition"] for body in read(text, tmp_path)] == [
        script,
        {"command": "c", "deliver": script},
    ]


BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must have `schedules:`"),
        ("schedules:\n", "must have `schedules:`"),
        ("- name: a", "must have `schedules:`"),
        ("schedule:\n- name: a", "unknown key 'schedule'"),
        ("schedules: []\nschedules: []", "line 2: 'schedules' is given twice"),
        ("schedules:\n- name: a\n  cron: x\n  cron: y", "line 4: 'cron' is given twice"),
        ("schedules:\n- {run_as: a, runAs: b}", "run_as is given twice"),
        ("schedules:\n\t- name: a", "line 2: indented with a tab"),
        ("schedules:\n- name: a\n  cron: */5 * * * *", "line 3: .* needs quotes"),
        ("schedules:\n- name: a\n  cron: @daily", "line 3: .* needs quotes"),
        ("schedules:\n- name:\xa0a\n  cron: x", "line 2: a no-break space"),
        ("```yaml\nschedules: []\n```", "line 1: a Markdown fence"),
        ("schedules: []\n---\nschedules: []", "single document"),
        ("schedules:\n- name: !!python/name:os.system a", "the tag"),
        ("schedules:\n- {name: a, script: nowhere.py}", "line 2: script: nowhere.py is not a file"),
        ("schedules:\n- {script_text: x, definition: {uri: y}}", "give either"),
        ("schedules:\n- name: caf\xe9".encode("latin-1"), "save the file as UTF-8"),
        ("schedules:\n- input: &a {again: *a}", "64 levels deep"),
        ("schedules:\n- &a {<<: *a}", "64 levels deep"),
        pytest.param("schedules: " + "[" * 100_000, "deep|depth", id="deep"),
        pytest.param(BOMB + "schedules:\n- input: {a: *a40}", "limit of 8 MiB", id="aliases"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(text, cause):
    with pytest.raises(TickbookError, match=cause):
        read(text)


TEXT = st.text() | st.sampled_from(["1e3", "010", "no", "~", "<<", "TRUE", " a\n b \n\n", "tRue"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner | TEXT) | st.dictionaries(TEXT, inner | TEXT),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(TEXT, st.lists(TEXT), st.dictionaries(TEXT, VALUES | TEXT, max_size=4))
def test_what_is_written_is_read_back(name, args, input):
    schedules = [{"name": name, "args": args, "input": input}]

    assert read(write_schedule_file({"schedules": schedules})) == schedules
