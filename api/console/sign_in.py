"""Signing in, by link or by key, and out."""

import re
from typing import Annotated

from fastapi import Depends, Query, Request, Response
from fastapi.responses import RedirectResponse

from api.console import gate
from api.console.gate import Member, Posted
from api.console.rendering import render
from api.console.visit import Done
from tickbook.core.errors import Unauthenticated
from tickbook.store import identities, viewers

router = gate.console_router()

_OWN_PAGE = re.compile(r"/(?!/)[\w/?&=%+:.~-]*", re.ASCII)


@router.get("/sign-in")
async def show_sign_in(
    request: Request, wanted: Annotated[str, Query(alias="next")] = "/"
) -> Response:
    if await gate.caller_of(request):
        return RedirectResponse(_own_page(wanted), 303)
    return _form(request, wanted, spent_link=False)


@router.post("/sign-in", dependencies=[Depends(gate.check_csrf)])
async def sign_in(request: Request, response: Response, form: Posted) -> Done:
    pool = gate.backend_of(request).service.pool
    caller = await identities.caller_with_token(pool, form["key"])
    if caller is None:
        raise Unauthenticated("is unknown or revoked", field="key")
    gate.set_cookie(request, response, await viewers.issue(pool, "browser", caller.key_id))
    return Done(location=_own_page(form["next"]))


@router.get("/sign-in/{token}")
async def follow_link(request: Request, token: str) -> Response:
    pool, home = gate.backend_of(request).service.pool, RedirectResponse("/", 303)
    if key_id := await viewers.key_behind(pool, "link", token, use_up=True):
        gate.set_cookie(request, home, await viewers.issue(pool, "browser", key_id))
        return home
    return home if await gate.caller_of(request) else _form(request, "/", spent_link=True)


@router.post("/sign-out")
async def sign_out(visit: Member) -> Done:
    cookie = gate.cookie_of(visit.request)
    await viewers.key_behind(visit.session.pool, "browser", cookie, use_up=True)
    return Done(location="/sign-in")


def _form(request: Request, wanted: str, *, spent_link: bool) -> Response:
    """A visitor who is not signed in still needs a cookie, to which the CSRF token is tied."""
    cookie = gate.cookie_of(request) or viewers.new_token()
    values = {"csrf": gate.csrf_token(cookie), "next": _own_page(wanted), "spent_link": spent_link}
    page = render("sign_in", 410 if spent_link else 200, **values)
    gate.set_cookie(request, page, cookie)
    return page


def _own_page(address: str) -> str:
    return address if _OWN_PAGE.fullmatch(address) else "/"
