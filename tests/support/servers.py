"""Ways past the API, to a stack's servers and processes."""

import asyncio
import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import asyncpg

from tickbook.stack import tools


def sql(url, query, *values):
    async def fetch():
        connection = await asyncpg.connect(url)
        try:
            return await connection.fetch(query, *values)
        finally:
            await connection.close()

    return asyncio.run(fetch())


def temporal(stack, *words):
    """Temporal's own command line, aimed at the stack's server."""
    address = ["--disable-config-file", f"--address={stack.temporal_address}"]
    command = [tools.program("temporal"), *words, *address]
    return subprocess.check_output(command, env=stack.env, text=True)


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)
