"""The `tickbook up` process. To keep it small, child processes make its calls to the API."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress

from tickbook.cli.exits import exit_after
from tickbook.home import Home
from tickbook.stack.up import Ready, up


def main() -> None:
    home = Home.locate()
    greeter = "tickbook.demo" if "demo" in sys.argv[1:] else "tickbook.cli.greeting"
    asyncio.run(up(home, on_ready=lambda ready: _greet(greeter, home, ready)))


async def _greet(module: str, home: Home, ready: Ready) -> None:
    # The user's TICKBOOK_URL and TICKBOOK_TOKEN may be those of another service.
    own = {"TICKBOOK_HOME": str(home.path), "TICKBOOK_URL": "", "TICKBOOK_TOKEN": ""}
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", module),
        env=os.environ | own,
        stdin=subprocess.PIPE,  # The pipe closes if this process is killed.
        start_new_session=True,
    )
    try:
        await child.wait()
    finally:
        if child.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            await child.wait()


if __name__ == "__main__":
    exit_after(main)
