import json

import pytest

from tickbook.core.errors import Invalid
from tickbook.core.schemas import check_against, check_schema
from tickbook.sources.manifest import ModuleCommand, check_input, read_manifest

HANDLER = b"def shop_new_orders(inputs, context): ..."
ABSENT = object()


def written(changes=None):
    command = {
        "id": "shop.new-orders",
        "title": "A key that Tickbook has no use for",
        "input_schema": {
            "since": {"type": "string", "required": True},
            "skip": {"type": "array", "required": False},
            "shop": {"type": "string", "required": True},
            "limit": "Integer",
        },
        "output_schema": {"count": "number", "orders": "array"},
        "schedulable": {"min_interval_minutes": 5, "max_runtime_minutes": 10},
        "incremental": {
            "since_param": "since",
            "seen_param": "skip",
            "items_field": "orders",
            "cursor_field": "id",
            "watermark_from": "placed_at",
        },
    }
    for path, value in (changes or {}).items():
        block, _, key = path.rpartition(".")
        target = command[block] if block else command
        target[key] = value
        if value is ABSENT:
            del target[key]
    return json.dumps({"id": "acme/shop", "version": "1.0.0", "commands": [command]}, indent=1)


def command(changes=None, handler=HANDLER):
    return read_manifest(written(changes).encode(), handler).commands[0]


def test_defaults_are_filled_in_and_survive_storage():
    read = command()
    assert read == ModuleCommand.model_validate_json(read.model_dump_json())
    assert (read.function, read.schedulable.concurrency) == ("shop_new_orders", "skip")
    assert (read.incremental.initial, read.incremental.seen_window_seconds) == ("today", 604800)
    assert read.incremental.lookback_seconds == 300
    assert command({"incremental.seen_param": ABSENT}).incremental.lookback_seconds == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_saved_on_windows_reads_the_same(encoding):
    data = written().replace("\n", "\r\n").encode(encoding)
    assert read_manifest(data, b"\xef\xbb\xbf" + HANDLER + b"\r\n").commands == [command()]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("id", "shop new orders"),
        ("schedulable", ABSENT),
        ("schedulable.concurrency", "allow"),
        ("schedulable.min_interval", 5),
        ("schedulable.max_runtime_minutes", 0),
        ("incremental.since_param", "after"),
        ("incremental.seen_param", "limit"),
        ("incremental.seen_param", "since"),
        ("incremental.items_field", "count"),
        ("incremental.items_field", "rows"),
        ("incremental.cursor_field", ABSENT),
        ("incremental.seen_window_seconds", 299),
        ("incremental.lookback_seconds", 10**30),
        ("incremental.lookback", 5),
        ("incremental.watermark_type", "integer"),
        ("incremental.initial", "yesterday"),
        ("input_schema.limit", "whole"),
    ],
)
def test_a_bad_command_is_refused_by_its_key(key, value):
    with pytest.raises(Invalid) as refusal:
        command({key: value})
    assert refusal.value.field == f"commands.0.{key}"


def test_item_fields_are_checked_where_the_schema_lists_them():
    orders = {"type": "array", "items": {"properties": {"id": {}, "created_at": {}}}}
    with pytest.raises(Invalid, match="watermark_from: 'placed_at' is not declared"):
        command({"output_schema": {"type": "object", "properties": {"orders": orders}}})


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (b'{\n"id": "a",\n"version"}', "line 3"),
        (b'{"id": "a", "id": "b"}', "'id' is given twice"),
        (b'{"id": NaN}', "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b"[]", "must be an object"),
        (b'{"id": "a", "version": "1", "commands": []}', "at least one"),
        (b'{"id": "a", "commands": [{"id": "a"}]}', "version: Field required"),
        (b'{"id": "a", "version": "1", "commands": [{"id": "a.b"}, {"id": "a-b"}]}', "already"),
    ],
    ids=range(8),
)
def test_a_malformed_manifest_is_refused_with_the_cause(data, says):
    with pytest.raises(Invalid, match=says):
        read_manifest(data, b"def a_b(inputs, context): ...")


@pytest.mark.parametrize(
    "handler",
    [
        b"raise SystemExit\nasync def shop_new_orders(inputs, context, page=1): ...",
        b"from .orders import fetch as shop_new_orders",
        b"from .orders import *",
        b"if True:\n    shop_new_orders = make_handler()",
    ],
)
def test_a_handler_is_found_without_running_it(handler):
    assert command(handler=handler).function == "shop_new_orders"


@pytest.mark.parametrize(
    ("handler", "says"),
    [
        (None, "no such file"),
        (b"\ndef (", "line 2"),
        (b"def shop_new_orders(inputs): ...", r"shop_new_orders\(inputs, context\)"),
        (b"class Shop:\n    def shop_new_orders(a, b): ...", "needs the handler"),
    ],
)
def test_a_missing_handler_is_refused(handler, says):
    with pytest.raises(Invalid, match=says):
        command(handler=handler)


@pytest.mark.parametrize(
    ("input", "field"),
    [
        ({}, "input.shop"),
        ({"shop": "a", "limit": "5"}, "input.limit"),
        ({"shop": "a", "limt": 5}, "input.limt"),
        ({"shop": "a", "since": "2026-01-01T00:00:00Z"}, "input.since"),
    ],
)
def test_input_is_checked_apart_from_what_is_injected(input, field):
    check_input(command(), {"shop": "a", "limit": 5})
    with pytest.raises(Invalid) as refusal:
        check_input(command(), input)
    assert refusal.value.field == field


def test_a_full_schema_may_refer_to_its_own_parts():
    schema = {
        "properties": {"days": {"items": {"$ref": "#/$defs/n"}}},
        "$defs": {"n": {"minimum": 1}},
    }
    check_schema(schema, "input_schema")
    with pytest.raises(Invalid, match=r"input\.days\.1: 0 is less than"):
        check_against(schema, {"days": [1, 0]}, "input")


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "text"},
        {"$schema": []},
        {"pattern": "a{99999999999}"},
        {"type": "object", "$ref": "#/type"},
        {"minimum": 1, "$ref": "#/minimum/a"},
        {"properties": {"a": {"pattern": "("}}},
        {"properties": {"a": {"$ref": "#/$defs/absent"}}},
    ],
)
def test_a_broken_schema_is_refused_when_it_is_saved(schema):
    with pytest.raises(Invalid, match=r"^input_schema"):
        check_schema(schema, "input_schema")


def test_a_reference_to_an_address_is_never_fetched(tmp_path):
    (tmp_path / "any.json").write_text("{}")
    schema = {"$ref": (tmp_path / "any.json").as_uri()}
    with pytest.raises(Invalid, match="must point inside"):
        check_schema(schema, "input_schema")
    with pytest.raises(Invalid, match="must point inside"):
        check_against(schema, {}, "input")


def test_a_schema_that_is_its_own_reference_is_an_error_not_a_crash():
    with pytest.raises(Invalid, match="endlessly"):
        check_against({"$ref": "#"}, {}, "input")
