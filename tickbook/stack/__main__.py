"""`python -m tickbook.stack [--port N]`: the stack without the command line around it."""

import argparse
import asyncio
import sys

from tickbook.core.errors import TickbookError
from tickbook.home import Home
from tickbook.stack.supervisor import say
from tickbook.stack.up import Ready, up


async def show(ready: Ready) -> None:
    say(f"ready at {ready.url}, with the Temporal UI at {ready.temporal_ui}")


parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int)
try:
    asyncio.run(up(Home.locate(), port=parser.parse_args().port, on_ready=show))
except TickbookError as error:
    sys.exit(f"tickbook: {error}")
