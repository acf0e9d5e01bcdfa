"""The helpers that a handler written for RailCall finds in its global `__rc_helpers__`.

Like the host that loads it, this uses the standard library alone, and imports most of it on demand.
"""

from __future__ import annotations

import json
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

_TIMEOUT_SECONDS = 30
_RENEW_EARLY_SECONDS = 60


def helpers(workspace: Path, connections: dict[str, Any]) -> dict[str, object]:
    return {
        "WS": str(workspace),
        "jload": partial(_load, workspace),
        "jsave": partial(_save, workspace),
        "vault_get": connections.get,
        "oauth_refresh": _Tokens(connections).get,
        "http_get_json": partial(_without_body, "GET"),
        "http_delete_json": partial(_without_body, "DELETE"),
        "http_post_json": partial(_with_json, "POST"),
        "http_patch_json": partial(_with_json, "PATCH"),
        "http_post_form": _post_form,
        "airlock_payload_hash": _digest,
    }


def _load(workspace: Path, path: str, default: object = None) -> object:
    try:
        return json.loads((workspace / path).read_bytes())
    except FileNotFoundError:
        return default


def _save(workspace: Path, path: str, value: object) -> None:
    (workspace / path).parent.mkdir(parents=True, exist_ok=True)
    (workspace / path).write_text(json.dumps(value))


def _digest(*arguments: object, **named: object) -> str:
    from hashlib import sha256

    return sha256(json.dumps([arguments, named], sort_keys=True, default=str).encode()).hexdigest()


class _Tokens:
    """Gets access tokens by OAuth 2's refresh grant, and keeps each until it nearly expires."""

    def __init__(self, connections: dict[str, Any]) -> None:
        self._connections = connections
        self._kept: dict[str, tuple[float, dict[str, Any]]] = {}

    def get(self, name: str, force: bool = False) -> dict[str, Any]:
        if force or name not in self._kept or self._kept[name][0] <= time.monotonic():
            token = self._refresh(name)
            lifetime = float(token.get("expires_in") or 0) - _RENEW_EARLY_SECONDS
            self._kept[name] = time.monotonic() + lifetime, token
        return dict(self._kept[name][1])

    def _refresh(self, name: str) -> dict[str, Any]:
        saved = self._connections.get(name)
        if not (isinstance(saved, dict) and saved.get("token_url") and saved.get("refresh_token")):
            raise RuntimeError(
                f"the identity needs a connection {name!r} with token_url and refresh_token, "
                "and usually client_id and client_secret"
            )
        keys = ("refresh_token", "client_id", "client_secret", "scope")
        form = {key: saved[key] for key in keys if saved.get(key)}
        status, body = _post_form(saved["token_url"], form | {"grant_type": "refresh_token"})
        token: dict[str, Any] = json.loads(body) if body.lstrip().startswith(b"{") else {}
        if status != 200 or not token.get("access_token"):
            cause = f"HTTP {status}, {token.get('error', 'no access_token')}"
            raise RuntimeError(f"the token of the connection {name!r} was not refreshed: {cause}")
        if (rotated := token.pop("refresh_token", None)) and rotated != saved["refresh_token"]:
            saved["refresh_token"] = rotated
            note = f"{name}: the service issued a new refresh token, which only this run can use"
            print(note, file=sys.stderr)
        return token | {key: saved[key] for key in ["instance_url"] if saved.get(key)}


def _without_body(
    method: str, url: str, timeout: float = _TIMEOUT_SECONDS, headers: Any = None
) -> tuple[int, bytes]:
    return _request(method, url, None, timeout, headers or {})


def _with_json(
    method: str, url: str, body: object, timeout: float = _TIMEOUT_SECONDS, headers: Any = None
) -> tuple[int, bytes]:
    typed = {"Content-Type": "application/json", **(headers or {})}
    return _request(method, url, json.dumps(body).encode(), timeout, typed)


def _post_form(
    url: str, body: Any, timeout: float = _TIMEOUT_SECONDS, headers: Any = None
) -> tuple[int, bytes]:
    from urllib.parse import urlencode

    return _request("POST", url, urlencode(body, doseq=True).encode(), timeout, headers or {})


def _request(
    method: str, url: str, body: bytes | None, timeout: float, headers: dict[str, str]
) -> tuple[int, bytes]:
    """An error status is returned like any other."""
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    request = Request(url, body, {"Accept": "application/json"}, method=method)
    for name, value in headers.items():
        request.add_unredirected_header(name, value)  # A redirect must not take a token elsewhere.
    try:
        with urlopen(request, timeout=timeout) as reply:
            return reply.status, reply.read()
    except HTTPError as error:
        with error:
            return error.code, error.read()
