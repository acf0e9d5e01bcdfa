"""A stack as a team runs it: on an external Temporal, so that each test has an organization."""

import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from tests.support import Stack, wait_for
from tests.support.client import Api, unique
from tickbook.home import Home
from tickbook.runner.keeper import end_keeper
from tickbook.stack import tools

MOST_SCHEDULES = 5
SLOTS = 4
RUNTIMES = """
[runtimes.dear]
price_micros_per_second = 1000

[runtimes.small]
memory_mib = 64
"""


def temporal(stack, *words):
    """Temporal's own command line, aimed at the stack's server."""
    address = ["--disable-config-file", f"--address={stack.temporal_address}"]
    command = [tools.program("temporal"), *words, *address]
    return subprocess.check_output(command, env=stack.env, text=True)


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


@contextmanager
def worker_in(cluster, region, home):
    """A worker as on another machine: it shares only the two servers and the secret key."""
    env = cluster.env | {
        "TICKBOOK_HOME": str(home),
        "TICKBOOK_REGION": region,
        "TICKBOOK_DATABASE_URL": cluster.database_url,
        "TICKBOOK_SECRET_KEY": cluster.home.secret_key_file.read_text().strip(),
    }
    with subprocess.Popen([sys.executable, "-P", "-m", "worker"], env=env) as worker:
        try:
            wait_for(lambda: region in [w["region"] for w in Api(cluster).all("/workers")], 60)
            yield
        finally:
            worker.terminate()
            worker.wait()
            end_keeper(Home(home).runner)
