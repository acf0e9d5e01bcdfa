"""Refuses a request that is too large or cannot be stored, before any of it is kept."""

import asyncio

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.problems import problem, refusal
from tickbook.core import limits
from tickbook.core.errors import Invalid, TooLarge
from tickbook.core.limits import MIB, size_in_words
from tickbook.sources.modules import MODULE_BYTES

JSON_BYTES = 8 * MIB
"""Room for the largest input and args, even with every character escaped."""

_JSON_LIMIT = (
    f"a request of {size_in_words(JSON_BYTES)} (input holds {size_in_words(limits.INPUT_BYTES)}, "
    f"and args {size_in_words(limits.ARGS_BYTES)})"
)
_HEADERS = [(b"x-content-type-options", b"nosniff")]


def limit_for(method: str, path: str) -> tuple[int, str]:
    if method == "PUT" and path.startswith(("/v1/scripts/", "/v1/blobs/")):
        return limits.SCRIPT_BYTES, f"a script of {size_in_words(limits.SCRIPT_BYTES)}"
    if path == "/v1/modules":
        return MODULE_BYTES, f"a module of {size_in_words(MODULE_BYTES)}"
    return JSON_BYTES, _JSON_LIMIT


class Guard:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        left, limit = limit_for(scope["method"], scope["path"])
        too_large = TooLarge(f"the body is past the limit for {limit}")
        if int(Headers(scope=scope).get("content-length", 0)) > left:
            return await refusal(too_large)(scope, receive, send)
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            return await refusal(Invalid("the URL holds a NUL character"))(scope, receive, send)

        answered = False

        async def counting() -> Message:
            nonlocal left
            message = await receive()
            left -= len(message.get("body", b""))
            if left < 0:
                raise too_large
            return message

        async def marking(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                message["headers"] = [*message.get("headers", []), *_HEADERS]
            await send(message)

        try:
            return await self._app(scope, counting, marking)
        except asyncio.CancelledError:
            if not answered:
                detail = "the server is stopping; send it again with the same Idempotency-Key"
                await problem(503, "unavailable", detail)(scope, receive, send)
            raise
