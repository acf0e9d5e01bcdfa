"""How Tickbook treats a Temporal server that is not its own."""

import logging
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from api.health import _temporal_answers
from tickbook.settings import Settings
from tickbook.store.vault import Vault
from tickbook.temporal.client import connect, log_level_of
from tickbook.temporal.signals import Signals


async def test_the_users_own_temporal_config_file_is_not_read(tmp_path, monkeypatch):
    (tmp_path / "temporalio").mkdir()
    profile = '[profile.default]\nnamespace = "payments"\napi_key = "theirs"\n'
    (tmp_path / "temporalio/temporal.toml").write_text(profile)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("TEMPORAL_PROFILE", "staging")

    client = await connect(Settings(), Vault("k" * 64), lazy=True)
    assert (client.namespace, client.api_key) == ("default", None)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "tickbook")
    assert (await connect(Settings(), Vault("k" * 64), lazy=True)).namespace == "tickbook"


@pytest.mark.parametrize("namespace", ["default", "absent"])
async def test_health_is_asked_of_the_namespace(stack, namespace):
    client = await Client.connect(stack.temporal_address, namespace=namespace)
    assert await _temporal_answers(SimpleNamespace(temporal=client)) == (namespace == "default")


async def test_a_refused_signal_is_a_warning_and_an_outage_is_not(stack):
    client = await connect(
        Settings(temporal_address=stack.temporal_address), Vault("k" * 64), lazy=False
    )
    absent = Client(**client.config() | {"namespace": "absent"})
    with capture_logs() as logs:
        assert not await Signals(absent).nudge("sch_none", "a test")
    assert [line["log_level"] for line in logs] == ["warning"]
    assert log_level_of(RPCError("away", RPCStatusCode.UNAVAILABLE, b"")) == logging.DEBUG
