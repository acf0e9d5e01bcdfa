"""The console's one route in the API: it trades a key for a link that signs a browser in."""

from fastapi import APIRouter, Request
from pydantic import BaseModel

from api.session import Authenticated
from tickbook.store import viewers

router = APIRouter(tags=["members"])


class SignInLink(BaseModel):
    url: str


@router.post("/sign-in-links", status_code=201)
async def create_sign_in_link(session: Authenticated, request: Request) -> SignInLink:
    """Opens the console as you. It works once, within 15 minutes."""
    token = await viewers.issue(session.pool, "link", session.caller.key_id)
    console = session.settings.public_url or str(request.base_url)
    return SignInLink(url=f"{console.rstrip('/')}/sign-in/{token}")
