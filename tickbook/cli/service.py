"""`tickbook up`, `worker`, `serve` and `console`."""

import os
import sys
from typing import Annotated, NoReturn

import platformdirs
from cyclopts import Parameter
from cyclopts.validators import Number

Port = Annotated[int | None, Parameter(validator=Number(gte=0, lte=65535))]

_DEMO_SETTINGS = {
    "TICKBOOK_MIN_INTERVAL": "1",
    "TICKBOOK_LOG_LEVEL": "warning",
    "TICKBOOK_SANDBOX": "optional",
}


def up(*, demo: bool = False, port: Port = None) -> None:
    """Run everything on this machine, in the foreground, until Ctrl-C.

    Parameters
    ----------
    demo
        Schedule two examples and give a tour, in a home of its own unless TICKBOOK_HOME is set.
    port
        The API's and console's. The default is 8470, and 0 picks free ports for everything.
    """
    if demo:
        defaults = _DEMO_SETTINGS | {"TICKBOOK_HOME": platformdirs.user_data_dir("tickbook-demo")}
        os.environ.update({name: os.environ.get(name) or defaults[name] for name in defaults})
    _exec_module("tickbook.cli.foreground", *(["demo"] if demo else []), port=port)


def worker() -> None:
    """Run one worker against existing servers."""
    _exec_module("worker")


def serve(*, port: Port = None) -> None:
    """Serve the API and the console against existing servers."""
    _exec_module("api", port=port)


def console() -> None:
    """Print a link that signs you in to the web console, once."""
    from tickbook.cli.client import Client
    from tickbook.cli.output import say

    say(Client.connect().post("/sign-in-links")["url"])


def _exec_module(module: str, *arguments: str, port: int | None = None) -> NoReturn:
    """Replace this process, so that a service doesn't hold the command line's libraries."""
    if port is not None:
        os.environ["TICKBOOK_PORT"] = str(port)
    # -P keeps a `worker.py` or `api` in the user's current folder from being run in its place.
    os.execv(sys.executable, [sys.executable, "-P", "-m", module, *arguments])
