"""Small things for tests to install and run."""

from tests.support.client import zipped

HANDLER = """
    def {name}_fetch(inputs, context):
        return {{"items": [{{"id": n, "at": "2026-01-01T00:00:00Z"}} for n in range(5)]}}
"""


def module(name, **properties):
    """A zip with one incremental command, `NAME.fetch`, which returns five items."""
    item = {"type": "object", "properties": {"id": {}, "at": {}}}
    command = {
        "id": f"{name}.fetch",
        "input_schema": {"type": "object", "properties": {"since": {}, **properties}},
        "output_schema": {"properties": {"items": {"type": "array", "items": item}}},
        "schedulable": {},
        "incremental": {
            "since_param": "since",
            "items_field": "items",
            "cursor_field": "id",
            "watermark_from": "at",
            "initial": "epoch",
        },
    }
    manifest = {"id": name, "version": "1.0.0", "commands": [command]}
    return zipped(manifest, HANDLER.format(name=name))


def until(gate):
    """A shell script that runs until the file `gate` exists."""
    return f"while [ ! -e '{gate}' ]; do sleep 0.1; done"
