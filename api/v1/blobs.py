"""Uploads for `apply`. A blob changes nothing until it is named, and unnamed it lasts an hour."""

import hashlib
import tempfile
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from typing import IO, Annotated, NamedTuple

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from api.models.fields import Body, Sha256
from api.session import Authenticated, Session
from tickbook.core.errors import Invalid
from tickbook.core.limits import MIB
from tickbook.store import catalog
from tickbook.store.database import transaction

router = APIRouter(tags=["projects"])

FILE_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


class Digests(Body):
    sha256: Annotated[list[Sha256], Field(max_length=50_000, fail_fast=True)]


class Missing(BaseModel):
    missing: list[str]


class Blob(BaseModel):
    sha256: str
    size_bytes: int


class Spooled(NamedTuple):
    file: IO[bytes]
    sha256: str
    size_bytes: int


@router.post("/blobs/missing")
async def find_missing_blobs(session: Authenticated, asked: Digests) -> Missing:
    """Which of these must be uploaded. The others are kept for at least another hour."""
    session.require("admin")
    sizes = await catalog.renew_blobs(session.pool, session.org_id, asked.sha256)
    return Missing(missing=[sha256 for sha256 in asked.sha256 if sha256 not in sizes])


@router.put("/blobs/{sha256}", openapi_extra=FILE_BODY)
async def put_blob(session: Authenticated, sha256: Sha256, request: Request) -> Blob:
    """The body is a script, a module's zip, or a part of a project's bundle."""
    session.require("admin")
    async with spooled(session, request.stream()) as body:
        if body.sha256 != sha256:
            raise Invalid(f"the body's digest is {body.sha256}", field="sha256")
        async with transaction(session.pool) as connection:
            await catalog.put_blob(connection, session.org_id, sha256, body.file)
    return Blob(sha256=sha256, size_bytes=body.size_bytes)


@asynccontextmanager
async def spooled(session: Session, chunks: AsyncIterable[bytes]) -> AsyncIterator[Spooled]:
    """Receive a whole file first, so that a slow sender holds no transaction open."""
    digest = hashlib.sha256()
    with tempfile.SpooledTemporaryFile(MIB, dir=str(session.service.home.path)) as file:
        async for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
        file.flush()
        yield Spooled(file, digest.hexdigest(), file.tell())
