"""Ports and probes, from the standard library alone so that the supervisor stays small."""

import asyncio
import http.client
import json
import socket
from contextlib import closing, suppress
from typing import Any

from tickbook.core.errors import Conflict

LOOPBACK = "127.0.0.1"
PROBE_INTERVAL_SECONDS = 0.05
PROBE_TIMEOUT_SECONDS = 5


def check_port(host: str, port: int) -> int:
    """The port if it can be listened on; for 0, a free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.socket(family) as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            trial.bind((host, port))
        except OSError as error:
            raise Conflict(
                f"cannot listen on {host} port {port}: {error.strerror}; "
                "choose another with --port",
                code="port_unavailable",
            ) from None
        return int(trial.getsockname()[1])


def free_port(preferred: int = 0) -> int:
    with suppress(Conflict, OverflowError):
        return check_port(LOOPBACK, preferred)
    return check_port(LOOPBACK, 0)


async def ask(host: str, port: int, path: str, body: object = None) -> Any:
    """The JSON of a 200 reply to a GET, or to a POST of `body`. None for anything else."""

    def exchange() -> Any:
        connection = http.client.HTTPConnection(host, port, timeout=PROBE_TIMEOUT_SECONDS)
        with closing(connection), suppress(OSError, ValueError, http.client.HTTPException):
            if body is None:
                connection.request("GET", path)
            else:
                connection.request("POST", path, json.dumps(body))
            reply = connection.getresponse()
            if reply.status == http.client.OK:
                return json.load(reply)
        return None

    return await asyncio.to_thread(exchange)
