import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tickbook.runner.masking import Masker, mask

SECRET = "p@ss/w\"ör'd +\\1"


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        (f"a {SECRET} b", "a *** b"),
        (json.dumps(SECRET), '"***"'),
        (json.dumps(SECRET, ensure_ascii=False), '"***"'),
        (repr({"key": SECRET}), "{'key': '***'}"),
        (repr(SECRET.encode()), "b'***'"),
        (f"db://me:{quote(SECRET, safe='')}@host", "db://me:***@host"),
        (f"?key={quote_plus(SECRET)}", "?key=***"),
    ],
)
def test_a_secret_is_masked_however_it_is_escaped(printed, shown):
    assert mask(printed, [SECRET]) == shown


def test_a_secret_that_contains_another_is_masked_whole():
    assert mask("token-and-more token", ["token", "token-and-more"]) == "*** ***"


def test_blank_secrets_mask_nothing():
    assert mask("plain text", ["", " "]) == "plain text"


def test_the_lines_of_a_key_are_masked_when_printed_apart():
    key = "A" * 20 + "\n" + "B" * 20
    assert mask(f"> {'A' * 20}\r\n> {'B' * 20}", [key]) == "> ***\r\n> ***"


def test_only_what_may_begin_a_secret_is_held_back():
    masker = Masker(["hunter2"])
    assert masker.feed(b"the hunt") == b"the "
    assert masker.feed(b" is on") == b"hunt is on"


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    secrets=st.lists(st.text("abé", min_size=1, max_size=4), max_size=3),
    text=st.text("abé ", max_size=30),
    read_size=st.integers(1, 7),
)
def test_a_stream_is_masked_the_same_however_it_is_cut(secrets, text, read_size):
    masker, data = Masker(secrets), text.encode()
    reads = [masker.feed(data[at : at + read_size]) for at in range(0, len(data), read_size)]
    shown = (b"".join(reads) + masker.feed(b"", final=True)).decode()
    assert shown == mask(text, secrets)
    assert not any(secret in (shown if len(secret) > 3 else shown.split()) for secret in secrets)


def test_a_very_short_secret_is_masked_only_as_a_whole_word():
    assert mask("pin=123 of 1234 in a123", ["123"]) == "pin=*** of 1234 in a123"
