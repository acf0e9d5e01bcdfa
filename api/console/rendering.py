"""The templates, and the files that pages load."""

import hashlib
from importlib.resources import files
from typing import Any

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from api.console import wording
from tickbook.core import amounts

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
_templates.filters |= {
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
