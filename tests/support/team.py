"""A stack as a team runs it: on an external Temporal, so that each test has an organization."""

from contextlib import closing

import pytest

from tests.support import Stack
from tests.support.client import Api, unique
from tests.support.servers import temporal

MOST_SCHEDULES = 5
SLOTS = 4
RUNTIMES = """
[runtimes.dear]
price_micros_per_second = 1000

[runtimes.small]
memory_mib = 64
"""


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, stack, s3, smtp):
    namespace, folder = unique("team"), tmp_path_factory.mktemp("cluster")
    temporal(stack, "operator", "namespace", "create", "--namespace", namespace)
    wheels = tmp_path_factory.mktemp("wheels")
    env = {
        "TEMPORAL_ADDRESS": stack.temporal_address,
        "TEMPORAL_NAMESPACE": namespace,
        "TICKBOOK_MAX_SCHEDULES": str(MOST_SCHEDULES),
        "TICKBOOK_MAX_RUNNING": str(SLOTS),
        "UV_OFFLINE": "1",
        "UV_FIND_LINKS": str(wheels),
    }
    with closing(Stack(folder, env=env | s3.env | smtp.env, toml=RUNTIMES)) as made:
        made.wheels = wheels
        yield made.start()


def new_organization(cluster):
    made = Api(cluster).post("/organizations", {"name": unique("org")})
    owner = Api(cluster, made["token"])
    owner.id = made["id"]
    return owner


@pytest.fixture
def org(cluster):
    """The owner of a new organization."""
    owner = new_organization(cluster)
    yield owner
    owner.post("/schedules/apply", {"schedules": [], "prune": True})


def grant(owner, amount_micros):
    body = {"amount_micros": amount_micros, "organization": owner.id}
    return Api(owner.stack).post("/credits/grants", body)
