"""Gets a namespace ready for a worker."""

import asyncio
import math
import time
from contextlib import suppress

import structlog
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import (
    AddSearchAttributesRequest,
    ListSearchAttributesRequest,
)
from temporalio.client import Client
from temporalio.service import RPCError

from tickbook.service import Service
from tickbook.temporal import messages
from tickbook.temporal.client import connect, ping

_CACHE_SECONDS = 20

log = structlog.get_logger()


async def wait_for_temporal(service: Service) -> Client:
    tries = 0
    while True:
        try:
            client = await connect(service.settings, service.vault, lazy=False)
            await ping(client)
        except (RuntimeError, RPCError) as error:
            tries += 1
            if tries % 60 == 25:
                log.warning("waiting for Temporal", error=str(error))
            await asyncio.sleep(min(0.02 * tries, 1))
        else:
            return client


async def register_attributes(client: Client) -> float:
    """From what monotonic time schedules can show their name and state.

    New attributes fail a workflow task until the server's caches have them. A namespace may also
    not let us add them, and then the time is never.
    """
    wanted = (messages.NAME_ATTRIBUTE, messages.STATE_ATTRIBUTE)
    with suppress(RPCError):
        listing = ListSearchAttributesRequest(namespace=client.namespace)
        present = (await client.operator_service.list_search_attributes(listing)).custom_attributes
        keyword = IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD
        if missing := {name: keyword for name in wanted if name not in present}:
            await client.operator_service.add_search_attributes(
                AddSearchAttributesRequest(namespace=client.namespace, search_attributes=missing)
            )
        return time.monotonic() + (_CACHE_SECONDS if missing else 0)
    return math.inf
