"""JSON Schemas for `input`, as modules and saved workflows declare them."""

from textwrap import shorten
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, SchemaResource

from tickbook.core.errors import Invalid
from tickbook.core.quoting import brief

Schema = dict[str, Any]

_NOTHING_REMOTE: Registry[Any] = Registry()
"""Left to itself, jsonschema downloads whatever address a `$ref` names."""


def check_schema(schema: Schema, field: str) -> None:
    """Refuse what is not a JSON Schema, or refers to anything outside itself."""
    if not isinstance(schema.get("$schema", ""), str):
        raise Invalid("must be a string", field=f"{field}.$schema")
    try:
        _dialect(schema).check_schema(schema)
        root = SchemaResource.from_contents(schema, default_specification=DRAFT202012)
        _follow_references(root, _NOTHING_REMOTE.resolver_with_root(root))
    except SchemaError as error:
        raise Invalid(f"not a JSON Schema: {_reason(error)}", field=_path(field, error)) from None
    except Exception as error:
        raise _unusable(error, field) from None


def check_against(schema: Schema, value: Any, field: str) -> None:
    """Refuse a value that a checked schema doesn't allow, naming the part at fault."""
    try:
        error = best_match(_dialect(schema)(schema, registry=_NOTHING_REMOTE).iter_errors(value))
    except Exception as fault:
        raise _unusable(fault, field) from None
    if error is None:
        return
    if error.validator == "required" and isinstance(error.validator_value, list):
        missing = next(name for name in error.validator_value if name not in error.instance)
        raise Invalid("is required", field=f"{_path(field, error)}.{missing}")
    raise Invalid(_reason(error), field=_path(field, error))


def _dialect(schema: Schema) -> type[Validator]:
    return validator_for(schema, default=Draft202012Validator)


def _follow_references(resource: SchemaResource, resolver: Any) -> None:
    if isinstance(resource.contents, dict) and "$ref" in resource.contents:
        reference = str(resource.contents["$ref"])
        try:
            target = resolver.lookup(reference).contents
        except (TypeError, ValueError, AttributeError):  # The path leads through a plain value.
            target = None
        if not isinstance(target, dict | bool):
            raise Unresolvable(reference)
    for part in resource.subresources():
        _follow_references(part, resolver.in_subresource(part))


def _unusable(error: Exception, field: str) -> Invalid:
    """jsonschema trusts its schema, so a fault that no metaschema catches may raise anything."""
    if isinstance(error, RecursionError):
        return Invalid(
            "the schema is nested too deeply, or refers to itself endlessly", field=field
        )
    if not isinstance(error, Unresolvable):
        return Invalid(
            f"not a JSON Schema, or not one that can be applied: {shorten(str(error), 200)}",
            field=field,
        )
    reference = shorten(str(getattr(error, "ref", error)), 200)
    return Invalid(f"the schema's $ref {reference} must point inside it, at a schema", field=field)


def _path(field: str, error: ValidationError | SchemaError) -> str:
    return ".".join([field, *map(str, error.absolute_path)])


def _reason(error: ValidationError | SchemaError) -> str:
    return shorten(error.message.replace(repr(error.instance), brief(error.instance), 1), 300)
