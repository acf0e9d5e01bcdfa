"""The templates, and the files that pages load."""

import hashlib
import json
from functools import partial
from importlib.resources import files
from typing import Any

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from api.console import wording
from api.console.parameters import parameters_of
from api.guard import JSON_BYTES
from tickbook.core import amounts
from tickbook.core.limits import MIB
from tickbook.core.values import iso

ASSETS = {file.name: file.read_bytes() for file in (files("api.console") / "static").iterdir()}

_VERSION = hashlib.sha256(b"".join(ASSETS[name] for name in sorted(ASSETS))).hexdigest()[:12]
_templates = Environment(
    loader=PackageLoader("api.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals["asset"] = lambda name: f"/static/{name}?v={_VERSION}"
# This is the largest file that fits in a request together with the form's other fields.
_templates.globals["UPLOAD_BYTES"] = JSON_BYTES - MIB
_templates.filters |= {
    "json": partial(json.dumps, ensure_ascii=False),
    "iso": iso,
    "parameters": parameters_of,
    "command": wording.command,
    "next_run": wording.next_run,
    "is_backfilling": wording.is_backfilling,
    "first_and_last_second": wording.first_and_last_second,
    "length_of_time": wording.length_of_time,
    "credits": amounts.credits,
    "counted": amounts.counted,
    "label": wording.label,
    "entry_state": wording.entry_state,
    "reason": wording.reason,
    "sentence": wording.sentence,
}


def render(template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    page = _templates.get_template(f"{template}.html").render(status=status, **values)
    return HTMLResponse(page.encode(errors="replace"), status)
