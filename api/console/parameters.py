"""A command's parameters as the fields of a form, built from its input schema, and back."""

import json
from typing import Any, NamedTuple

from tickbook.sources.manifest import ModuleCommand

PREFIX = "input."


class Parameter(NamedTuple):
    name: str
    is_text: bool
    """Its field holds the value itself. Any other field holds the value as JSON."""
    options: dict[str, str]
    """If it has only a few values, the JSON of each and its name."""
    hint: str

    def shown(self, value: Any) -> str | None:
        """The field's text, or None if the field cannot hold this value exactly."""
        if self.is_text:
            return value if isinstance(value, str) and value and value.isprintable() else None
        return json.dumps(value)


def parameters_of(command: ModuleCommand) -> list[Parameter]:
    """Those that Tickbook fills in are left out."""
    schema, filled = command.input_schema, command.incremental and command.incremental.injected
    required = schema.get("required")
    return [
        _parameter(name, rules if isinstance(rules, dict) else {}, required)
        for name, rules in schema.get("properties", {}).items()
        if name not in (filled or ()) and name.isprintable()
    ]


def _parameter(name: str, rules: dict[str, Any], required: object) -> Parameter:
    kind = rules.get("type")
    values = rules.get("enum") or ([True, False] if kind == "boolean" else [])
    options = {json.dumps(v): v if isinstance(v, str) else json.dumps(v) for v in values}
    is_text = kind == "string" and not options
    shapes = {"integer": "A whole number.", "number": "A number.", "array": "A JSON list."}
    notes = [
        "Required." if isinstance(required, list) and name in required else "Optional.",
        "" if is_text or options else shapes.get(str(kind), "As JSON."),
        str(rules.get("description", ""))[:300],
    ]
    return Parameter(name, is_text, options, " ".join(filter(None, notes)))
