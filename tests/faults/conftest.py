from contextlib import closing

import pytest

from tests.conftest import open_stacks
from tests.support import Stack, wait_for
from tests.support.client import Api


@pytest.fixture(scope="module")
def fragile(tmp_path_factory):
    """A stack whose parts one module's tests may kill."""
    folder = tmp_path_factory.mktemp("fragile")
    (folder / "faults").mkdir()
    env = {"TICKBOOK_FAULTS": str(folder / "faults"), "TICKBOOK_ROLLOVER_EVENTS": "60"}
    with closing(Stack(folder, env=env)) as stack:
        stack.faults = folder / "faults"
        open_stacks.append(stack)
        yield stack.start()
        open_stacks.remove(stack)


@pytest.fixture
def api(fragile):
    wait_for(fragile.healthy)
    client = Api(fragile)
    yield client
    wait_for(fragile.healthy)
    client.tidy()
