import pytest

from tests.conftest import open_stacks
from tests.support.sites import Gated, kubernetes_site, ray_site

POD_TEMPLATE = """
apiVersion: v1
kind: Pod
metadata: {name: ignored, labels: {team: data}}
spec:
  serviceAccountName: default
  nodeSelector: {disk: fast}
  containers: [{name: job, env: [{name: FROM_TEMPLATE, value: "yes"}]}]
"""
SMALL = {"memory_mib": 64}


def shown_on_failure(site):
    open_stacks.append(site.stack)
    yield site
    open_stacks.remove(site.stack)


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    runtimes = {
        "small": SMALL,
        "misspelt": {"pod_template": "misspelt.yaml"},
        "proxied": {"context": "proxied"},
        "large": {"pod_template": "pod.yaml", "cpus": 0.5, "gpus": 1, "memory_mib": 512},
    }
    with kubernetes_site(tmp_path_factory.mktemp("site"), **runtimes) as site:
        (site.stack.home.path / "pod.yaml").write_text(POD_TEMPLATE)
        yield from shown_on_failure(site)


@pytest.fixture(scope="module")
def ray_variables():
    return {}


@pytest.fixture(scope="module")
def ray(tmp_path_factory, ray_variables):
    runtimes = {"small": SMALL, "large": {"cpus": 2, "gpus": 1}}
    with ray_site(tmp_path_factory.mktemp("site"), ray_variables, **runtimes) as site:
        yield from shown_on_failure(site)


@pytest.fixture
def gated(tmp_path):
    script = Gated(tmp_path)
    yield script
    script.let_go()
