"""What every console request passes through: the Host check, the cookie and the CSRF token."""

import hashlib
import hmac
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Annotated, Any
from urllib.parse import quote, urlsplit

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute
from pydantic import ValidationError

from api import problems
from api.console import wording
from api.console.rendering import render
from api.console.visit import Form, Visit
from api.session import Backend, Session
from tickbook.core.errors import Forbidden, TickbookError, Unauthenticated
from tickbook.settings import Settings
from tickbook.store import identities, viewers
from tickbook.store.database import UNAVAILABLE
from tickbook.store.identities import Caller

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class ConsoleRoute(APIRoute):
    """Turns an error into an error page for a GET, and into a JSON problem for a posted form."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            try:
                _check_host(request)
                response = await handle(request)
            except (TickbookError, ValidationError, RequestValidationError) as error:
                response = _refusal(request, wording.refusal(error))
            except UNAVAILABLE:
                if request.method != "GET":
                    raise
                away = "the database is unavailable; this page will try again"
                response = render("error", 503, message=away, retry=True)
            for name, value in _HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return guarded


async def no_such_address(request: Request, _: Exception) -> Response:
    """A browser gets a page, and a program gets the API's problem."""
    if request.url.path.startswith("/v1/") or "text/html" not in request.headers.get("accept", ""):
        return problems.problem(404, "not_found", "Not Found")
    page = render("error", 404, message="there is no page at this address")
    page.headers.update(_HEADERS)
    return page


def console_router() -> APIRouter:
    return APIRouter(route_class=ConsoleRoute, include_in_schema=False)


def backend_of(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


def cookie_of(request: Request) -> str:
    return request.cookies.get(_cookie_name(request), "")


def set_cookie(request: Request, response: Response, token: str) -> None:
    public = urlsplit(_settings(request).public_url or "")
    behind_tls = public.scheme == "https" and public.hostname == request.url.hostname
    response.set_cookie(
        _cookie_name(request),
        token,
        max_age=int(viewers.LIFETIMES["browser"].total_seconds()),
        httponly=True,
        samesite="lax",  # Strict would sign out whoever follows a link in a mail.
        secure=behind_tls or request.url.scheme == "https",
    )


def csrf_token(cookie: str) -> str:
    return hmac.new(cookie.encode(), b"csrf", hashlib.sha256).hexdigest()


async def caller_of(request: Request) -> Caller | None:
    pool = backend_of(request).service.pool
    key_id = await viewers.key_behind(pool, "browser", cookie_of(request))
    return await identities.caller_with_key(pool, key_id) if key_id else None


def check_csrf(request: Request) -> None:
    """The token comes in a header, so a forged request is refused before its body is read."""
    cookie, sent = cookie_of(request), request.headers.get("X-CSRF-Token", "")
    if not (cookie and hmac.compare_digest(sent.encode(), csrf_token(cookie).encode())):
        raise Forbidden("this page is out of date; reload it and try again", code="csrf")


async def _signed_in(request: Request) -> Visit:
    if (caller := await caller_of(request)) is None:
        raise Unauthenticated("you are signed out; sign in again in another tab, then retry")
    if request.method != "GET":
        check_csrf(request)
    session = Session(backend_of(request), caller)
    chosen_zone = await viewers.zone_of(session.pool, caller.id)
    return Visit(session, request, csrf_token(cookie_of(request)), chosen_zone)


Member = Annotated[Visit, Depends(_signed_in)]


async def _as_admin(visit: Member) -> Visit:
    visit.session.require("admin")
    return visit


async def _posted(request: Request) -> AsyncIterator[Form]:
    async with request.form(max_files=1, max_fields=1000, max_part_size=2**23) as fields:
        yield Form(fields)


Admin = Annotated[Visit, Depends(_as_admin)]
Posted = Annotated[Form, Depends(_posted)]


def _settings(request: Request) -> Settings:
    return backend_of(request).service.settings


def _cookie_name(request: Request) -> str:
    """Include the port, since browsers share cookies among all the stacks on one host."""
    return f"tickbook_{request.url.port or 'session'}"


def _check_host(request: Request) -> None:
    settings = _settings(request)
    known = {*_LOOPBACK, settings.host.lower(), urlsplit(settings.public_url or "").hostname}
    try:
        asked = urlsplit(f"//{request.headers.get('host', '')}")
        name, _ = asked.hostname, asked.port
    except ValueError:
        name = None
    if name is None or name not in known:
        rule = "the console does not answer to this host name; set TICKBOOK_PUBLIC_URL to use it"
        raise Forbidden(rule, code="unknown_host")


def _refusal(request: Request, error: TickbookError) -> Response:
    if request.method != "GET":
        return problems.refusal(error)
    if isinstance(error, Unauthenticated):
        wanted = f"{request.url.path}?{request.url.query}".removesuffix("?")
        return RedirectResponse(f"/sign-in?next={quote(wanted)}", 303)
    return render("error", problems.status_of(error), message=str(error))
