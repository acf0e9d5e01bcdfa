"""A schedule's settings as a form's fields, and back."""

import json
import re
import shlex
from typing import Any

from api.console.after_form import after_fields, read_after
from api.console.parameters import PREFIX, parameters_of
from api.console.timing_form import read_timing, timing_fields
from api.console.visit import Fields, Form
from api.console.wording import Clock, read_credits
from api.models.specs import Definition, ScheduleSpec
from tickbook.core import limits
from tickbook.core.amounts import credits
from tickbook.core.errors import Invalid, TooLarge
from tickbook.core.terms import Policy
from tickbook.core.values import iso
from tickbook.sources.manifest import ModuleCommand

_TEXTS = ("name", "runtime", "run_as", "region", "project", "pool")
_NUMBERS = (
    *("timeout_seconds", "delay_seconds", "retries"),
    *("retry_backoff_seconds", "pause_after_failures", "deadline_seconds"),
)
_CHOICES = ("windows", "catch_up")
_SWITCHES = ("skip_if_running", "auto_recover")


def fields_of(spec: ScheduleSpec, clock: Clock, commands: list[ModuleCommand]) -> Fields:
    policy = dict(Policy()) | spec.model_dump(exclude_none=True)
    budget = credits(spec.max_cost_micros).replace(",", "") if spec.max_cost_micros else ""
    return {
        **timing_fields(spec, clock),
        **after_fields(spec.after or []),
        **_definition_fields(spec.definition, spec.workflow),
        **{name: _text(getattr(spec, name)) for name in (*_TEXTS, *_NUMBERS)},
        **{name: "on" if policy[name] else "" for name in _SWITCHES},
        **{name: policy[name] for name in _CHOICES},
        "cover_from": clock.typed(spec.cover_from) if spec.cover_from else "",
        "args": _args_text(spec.args),
        **_input_fields(spec, commands),
        "dependencies": "\n".join(spec.dependencies or []),
        "max_cost_micros": budget,
        "notify": ", ".join(spec.notify or []),
    }


def read_spec(form: Form, uploaded: str | None) -> dict[str, Any]:
    """`uploaded` is the URI of the file that came with the form."""
    budget, source = form["max_cost_micros"], form["source"]
    return {
        **read_timing(form),
        **{name: form.optional(name) for name in (*_TEXTS, *_CHOICES)},
        **{name: form.number(name) for name in _NUMBERS},
        **{name: bool(form[name]) for name in _SWITCHES},
        "workflow": form["workflow"] if source == "workflow" else None,
        "definition": _read_definition(form, uploaded),
        "cover_from": iso(form.moment("cover_from")) if form["cover_from"] else None,
        "after": read_after(form),
        "args": None if source == "command" else _read_args(form, "args"),
        "input": _read_input(form),
        "dependencies": [line for line in form["dependencies"].split("\n") if line.strip()] or None,
        "max_cost_micros": read_credits(budget, "max_cost_micros") if budget else None,
        "notify": re.findall(r"[^,;\s]+", form["notify"]) or None,
    }


def changes_in(form: Form, uploaded: str | None, shown: Fields) -> dict[str, Any]:
    """Return only what the viewer changed, so that values that a form cannot show are kept."""
    before, after = read_spec(Form.of(shown), None), read_spec(form, uploaded)
    # The values are compared as JSON, because Python takes True and 1 to be equal.
    return {name: new for name, new in after.items() if json.dumps(new) != json.dumps(before[name])}


def read_json(text: str, field: str) -> Any:
    try:
        return json.loads(text.removeprefix("\ufeff"))
    except ValueError as error:
        raise Invalid(f"is not JSON: {error}", field=field) from None
    except RecursionError:
        depth = f"is past the limit of {limits.INPUT_DEPTH} levels deep"
        raise TooLarge(depth, field=field) from None


def _input_fields(spec: ScheduleSpec, commands: list[ModuleCommand]) -> Fields:
    """A parameter's value goes in its own field if that can hold it, and the rest stays JSON."""
    rest, fields, as_json = dict(spec.input or {}), Fields(), []
    chosen = (each for each in commands if spec.definition and each.id == spec.definition.command)
    for parameter in (each for command in chosen for each in parameters_of(command)):
        if parameter.name in rest and (text := parameter.shown(rest[parameter.name])):
            fields[PREFIX + parameter.name] = text
            as_json += [] if parameter.is_text else [PREFIX + parameter.name]
            del rest[parameter.name]
    as_text = json.dumps(rest, indent=2, ensure_ascii=False) if rest else ""
    return fields | {"input": as_text, "as_json": as_json}


def _read_input(form: Form) -> Any:
    rest = read_json(form["input"], "input") if form["input"] else None
    as_json, parameters = form.all("as_json"), {}
    for name in sorted(each for each in form.fields if each.startswith(PREFIX)):
        if text := form.verbatim(name):
            key = name.removeprefix(PREFIX)
            if isinstance(rest, dict) and key in rest:
                raise Invalid("is also a key of the input below; remove one", field=name)
            parameters[key] = read_json(text, name) if name in as_json else text
    # An input that is no object is passed on, to be refused.
    return parameters | (rest or {}) if parameters and isinstance(rest, dict | None) else rest


def _definition_fields(definition: Definition | None, workflow: str | None) -> Fields:
    deliver = definition.deliver if definition else None
    source = "workflow" if workflow else "upload"
    if definition:
        source = "command" if definition.command else "run" if definition.run else "script"
    named = ("uri", "main_class", "sha256", "command", "image")
    return {
        "source": source,
        "workflow": _text(workflow),
        **{f"definition.{name}": _text(getattr(definition, name, None)) for name in named},
        "definition.run": _args_text(definition.run if definition else None),
        "definition.deliver.run": _args_text(deliver.run if deliver else None),
        "definition.deliver.uri": _text(deliver and deliver.uri),
        "definition.deliver.sha256": _text(deliver and deliver.sha256),
        "definition.deliver.args": _args_text(deliver.args or None if deliver else None),
    }


def _read_definition(form: Form, uploaded: str | None) -> dict[str, Any] | None:
    source = _read_source(form, uploaded)
    return source and source | {"image": form.optional("definition.image")}


def _read_source(form: Form, uploaded: str | None) -> dict[str, Any] | None:
    main_class = form.optional("definition.main_class")
    match form["source"]:
        case "workflow":
            return None
        case "run":
            return {"run": _read_args(form, "definition.run") or []}
        case "command":
            deliver = {
                "uri": uploaded or form.optional("definition.deliver.uri"),
                "run": _read_args(form, "definition.deliver.run"),
                "sha256": None if uploaded else form.optional("definition.deliver.sha256"),
                "args": _read_args(form, "definition.deliver.args") or [],
            }
            delivers = deliver["uri"] or deliver["run"]
            if not delivers and (deliver["args"] or deliver["sha256"]):
                advice = "name a script, or clear its arguments and pinned SHA-256"
                raise Invalid(advice, field="definition.deliver.uri")
            command = form["definition.command"]
            return {"command": command, "deliver": deliver if delivers else None}
        case "upload":
            if uploaded is None:
                raise Invalid("choose a file", field="file")
            return {"uri": uploaded, "main_class": main_class}
        case _:
            sha256 = form.optional("definition.sha256")
            return {"uri": form["definition.uri"], "main_class": main_class, "sha256": sha256}


def _args_text(args: list[str] | None) -> str:
    """Quote as for a shell. Use JSON for an empty list or a line break, which that cannot show."""
    if args is None:
        return ""
    return shlex.join(args) if args and "".join(args).isprintable() else json.dumps(args)


def _read_args(form: Form, name: str) -> Any:
    text = form[name]
    if re.match(r'\[\s*["\]]', text):
        return read_json(text, name)
    if len(text) > 6 * limits.ARGS_BYTES:  # It cannot fit, and splitting it is slow.
        limit = limits.size_in_words(limits.ARGS_BYTES)
        raise TooLarge(f"is past the limit of {limit}", field=name)
    try:
        return shlex.split(text.replace(" \\\n", " ")) or None
    except ValueError as error:
        raise Invalid(f"{str(error).lower()}; quote them as for a shell", field=name) from None


def _text(value: object) -> str:
    return "" if value is None else str(value)
