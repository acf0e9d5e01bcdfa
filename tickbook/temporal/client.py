"""A Temporal client whose payloads are plain JSON, and signed."""

import hmac
import logging
from datetime import timedelta
from functools import cache
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.contrib.pydantic import PydanticJSONPlainPayloadConverter
from temporalio.converter import CompositePayloadConverter, DataConverter
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import GrpcCompression

from tickbook.settings import Settings
from tickbook.store.vault import Vault

RPC_TIMEOUT = timedelta(seconds=10)

_MAC = "tickbook-hmac"


class SignedJson(PydanticJSONPlainPayloadConverter):
    """Puts an HMAC in the metadata, so that the Temporal UI still shows the JSON.

    It is a converter because a codec that raises wedges the workflow, while a signal that cannot
    be converted is only dropped. A codec also costs a walk over every message.
    """

    def __init__(self, key: bytes) -> None:
        super().__init__()
        self._key = key

    def to_payload(self, value: Any) -> Payload | None:
        if payload := super().to_payload(value):
            payload.metadata[_MAC] = self._mac(payload)
        return payload

    def from_payload(self, payload: Payload, type_hint: type | None = None) -> Any:
        if not hmac.compare_digest(payload.metadata.get(_MAC, b""), self._mac(payload)):
            raise ValueError("the payload is not signed by Tickbook")
        return super().from_payload(payload, type_hint)

    def _mac(self, payload: Payload) -> bytes:
        return hmac.digest(self._key, payload.data, "sha256").hex().encode()


def data_converter(vault: Vault) -> DataConverter:
    signed_json = SignedJson(vault.key_for("temporal payloads"))

    class OnlySignedJson(CompositePayloadConverter):
        def __init__(self) -> None:
            super().__init__(signed_json)

    return DataConverter(payload_converter_class=OnlySignedJson)


async def connect(settings: Settings, vault: Vault, *, lazy: bool) -> Client:
    # Messages are small, and compressing them costs both ends more than it saves.
    options: dict[str, Any] = {
        "target_host": settings.temporal_address or "localhost:7233",
        "grpc_compression": GrpcCompression.NONE,
    }
    if not settings.embedded:
        options |= ClientConfig.load_client_connect_config()
    converter = data_converter(vault)
    return await Client.connect(**options, data_converter=converter, runtime=_runtime(), lazy=lazy)


@cache
def _runtime() -> Runtime:
    """Has the SDK's native part log through Python, in the format of every other line."""
    forwarding = LogForwardingConfig(logging.getLogger("temporalio"))
    logs = LoggingConfig(LoggingConfig.default.filter, forwarding)
    return Runtime(telemetry=TelemetryConfig(logging=logs), worker_heartbeat_interval=None)
