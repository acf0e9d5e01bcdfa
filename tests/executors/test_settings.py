import sys

import pytest

from tickbook.core.errors import Invalid
from tickbook.executors.remote.cluster import Address, Refused, connect
from tickbook.executors.remote.jobs import job_for
from tickbook.executors.remote.kubernetes_objects import job_manifest
from tickbook.home import Home
from tickbook.settings import Runtime, load_settings


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ('image = "python"', "the executor local takes no image"),
        ('executor = "ray"', "needs the `address`"),
        ('executor = "ray"\naddress = "ray://head:10001"', "runtimes.far.address"),
        ('executor = "kubernetes"', "needs an `image` or a `pod_template`"),
        ('executor = "kubernetes"\nimage = "python"\nwritable = ["/data"]', "takes no writable"),
    ],
)
def test_a_runtime_must_fit_its_executor(tmp_path, keys, complaint):
    home = Home(tmp_path)
    home.settings_file.write_text(f"[runtimes.far]\n{keys}")
    with pytest.raises(Invalid, match=complaint):
        load_settings(home)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "tickbook.executors.remote.kubernetes", raising=False)
    monkeypatch.setitem(sys.modules, "lightkube", None)
    with pytest.raises(Refused, match=r"lightkube is missing.*`kubernetes` extra"):
        connect(Address(executor="kubernetes"))


def pod_from(tmp_path, template):
    (tmp_path / "pod.yaml").write_bytes(template.encode())
    runtime = Runtime(executor="kubernetes", image="python", pod_template="pod.yaml")
    job = job_for(Home(tmp_path), runtime, "job", "http://api", patience_seconds=1)
    return job_manifest(job)["spec"]["template"]["spec"]


@pytest.mark.parametrize(
    "template",
    [
        "serviceAccountName: loader",
        "\ufeffkind: Pod\r\nspec:\r\n  serviceAccountName: loader\r\n",
        "kind: PodTemplate\ntemplate: {spec: {serviceAccountName: loader}}",
    ],
)
def test_a_pod_template_is_read_in_each_usual_form(tmp_path, template):
    pod = pod_from(tmp_path, template)
    assert (pod["serviceAccountName"], pod["automountServiceAccountToken"]) == ("loader", True)


def test_a_pod_gets_no_account_that_it_did_not_name_and_is_never_restarted(tmp_path):
    pod = pod_from(tmp_path, "restartPolicy: Always")
    assert (pod["automountServiceAccountToken"], pod["restartPolicy"]) == (False, "Never")
    with pytest.raises(Refused, match="must hold a Pod"):
        pod_from(tmp_path, "- a list")
