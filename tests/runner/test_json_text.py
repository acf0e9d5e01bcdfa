import json
import tracemalloc
from collections.abc import Mapping

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tickbook.core.limits import OUTPUT_DEPTH
from tickbook.runner import json_text
from tickbook.runner.json_text import JsonArray, check, mask_json, read
from tickbook.runner.masking import Masker

TEXTS = st.text('a[]{}",:\\ \né\ud83d', max_size=5)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=10,
)


def parsed(value):
    if isinstance(value, Mapping):
        return {key: parsed(inner) for key, inner in value.items()}
    return [parsed(inner) for inner in value] if isinstance(value, JsonArray) else value


@pytest.mark.parametrize("parsed_whole_bytes", [0, 1000])
@settings(derandomize=True, max_examples=100, deadline=None)
@given(value=VALUES, indent=st.sampled_from([None, 1]))
def test_walking_gives_what_parsing_does(parsed_whole_bytes, value, indent):
    data = b" %b\r\n" % json.dumps(value, indent=indent).encode()
    check(data)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_text, "_PARSED_WHOLE_BYTES", parsed_whole_bytes)
        assert parsed(read(data)) == value


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b'{"a": 1,}', "not JSON"),
        (b"[1] 2", "not JSON"),
        (b'["\xff"]', "not JSON"),
        (b'["NaN", -Infinity]', "holds -Infinity"),
        *(
            (b"[" * depth + b"]" * depth, "limit of 128 levels")
            for depth in (OUTPUT_DEPTH + 1, 900, 100_000)
        ),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_named(data, fault):
    with pytest.raises(ValueError, match=fault):
        check(data)


def test_the_depth_limit_itself_is_allowed():
    data = b"[[]," + b"[" * (OUTPUT_DEPTH - 1) + b'"[["' + b"]" * OUTPUT_DEPTH
    check(data)
    assert parsed(read(data)) == json.loads(data)


def test_many_small_values_take_no_more_memory_than_their_text():
    data = b'{"rows": [{"id": 7, "bulk": [%b[0]]}]}' % (b"[0]," * 500_000)
    read(b"0")  # This compiles the pattern.
    tracemalloc.start()
    try:
        check(data)
        assert [row["id"] for row in read(data)["rows"]] == [7]
        assert tracemalloc.get_traced_memory()[1] < 3 * len(data)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        (rb'{"a&b-key": "x a\u0026b-key y"}', b'{"***": "x *** y"}'),
        (b'[4711, 1.10, "\\n", true]', b'["***", 1.10, "\\n", true]'),
    ],
)
def test_masking_leaves_json_and_changes_nothing_else(data, shown):
    assert mask_json(data, Masker(["a&b-key", "4711", "true"])) == shown
