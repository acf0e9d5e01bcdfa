"""Every error as an RFC 9457 problem, with a stable code and the field at fault."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from api.dispatch import Queued
from tickbook.core import errors, limits
from tickbook.store.database import UNAVAILABLE

_STATUS: dict[type[Exception], int] = {
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.PreconditionFailed: 412,
    errors.TooLarge: 413,
}
_MOST_FAULTS = 10
_USE_ARGS = (
    "a schedule cannot set environment variables; pass values in `args` or `input`, or give its "
    "identity an `env`"
)
_USE_INPUTS = "a schedule's own values are `args` and `input`, over its saved workflow's defaults"
_ADVICE = {
    **dict.fromkeys(("env", "envvars", "environment", "environmentvariables"), _USE_ARGS),
    "task": "name a saved `workflow`, or give a `definition`; what `task.inputs` held are the "
    "saved workflow's default `args` and `input`",
    "inputs": _USE_INPUTS,
    "triggerinputs": _USE_INPUTS,
}

log = structlog.get_logger()


class Fault(BaseModel):
    field: str
    message: str


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str
    detail: str
    field: str | None = None
    errors: list[Fault] = []


def status_of(error: errors.TickbookError) -> int:
    return _STATUS.get(type(error), 422)


def problem(
    status: int, code: str, detail: str, headers: Mapping[str, str] | None = None, **more: Any
) -> Response:
    body = Problem(title=HTTPStatus(status).phrase, status=status, code=code, detail=detail, **more)
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return Response(
        json.dumps(body.model_dump()),
        status,
        {**challenge, **(headers or {})},
        "application/problem+json",
    )


def refusal(error: errors.TickbookError) -> Response:
    return problem(status_of(error), error.code, str(error), field=error.field)


def fault_in(error: Mapping[str, Any]) -> Fault:
    """One of pydantic's errors in plain words. The value is left out, since it may be a secret."""
    path = [str(part)[:100].encode(errors="replace").decode() for part in error["loc"]]
    if len(path) > 1 and path[0] in ("body", "query", "path", "header"):
        del path[0]
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        advice = _ADVICE.get(path[-1].lower().replace("_", ""))
        message = f"unknown field; {advice}" if advice else "unknown field"
    elif error["type"] == "missing":
        message = "is required"
    elif error["type"] == "json_invalid":
        path, message = ["body"], f"is not JSON: {error['ctx']['error']} at character {path[-1]}"
    elif isinstance(error.get("input"), bytes):
        message = "must be JSON, sent with `Content-Type: application/json`"
    return Fault(field=".".join(path), message=message)


def install(app: FastAPI) -> None:
    @app.exception_handler(errors.TickbookError)
    async def refused(_: Request, error: errors.TickbookError) -> Response:
        return refusal(error)

    @app.exception_handler(Queued)
    async def queued(_: Request, accepted: Queued) -> Response:
        status = accepted.status
        return Response(status.model_dump_json(), 202, {"Location": status.url}, "application/json")

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        found = error.errors()[:_MOST_FAULTS]
        faults = [fault_in(each) for each in found]
        detail = "; ".join(f"{fault.field}: {fault.message}" for fault in faults)
        status, code = (413, "too_large") if found[0]["type"] == "too_large" else (422, "invalid")
        return problem(status, code, detail, field=faults[0].field, errors=faults)

    @app.exception_handler(HTTPException)
    async def unroutable(_: Request, error: HTTPException) -> Response:
        if isinstance(cause := error.__cause__, errors.TickbookError):
            return refusal(cause)
        if isinstance(cause, RecursionError):
            depth = f"is past the limit of {limits.INPUT_DEPTH} levels deep"
            return refusal(errors.TooLarge(depth, field="input"))
        if isinstance(cause, ValueError):
            return refusal(errors.Invalid(f"is not JSON: {str(cause)[:200]}", field="body"))
        code = HTTPStatus(error.status_code).name.lower()
        return problem(error.status_code, code, error.detail, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def hung_up(_: Request, __: ClientDisconnect) -> Response:
        return problem(400, "incomplete", "the body ended early")

    async def unavailable(_: Request, error: Exception) -> Response:
        log.warning("storage is unavailable", error=repr(error))
        detail = f"the database or the disk is unavailable ({type(error).__name__})"
        return problem(503, "unavailable", detail, {"Retry-After": "2"})

    for kind in (*UNAVAILABLE, OSError):
        app.add_exception_handler(kind, unavailable)

    @app.exception_handler(Exception)
    async def broken(_: Request, __: Exception) -> Response:
        return problem(500, "internal", "something went wrong; the server's log has the details")
