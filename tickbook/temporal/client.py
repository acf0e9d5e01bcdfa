"""A Temporal client whose payloads are plain JSON, and signed."""

import hmac
import logging
from datetime import timedelta
from functools import cache
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.contrib.pydantic import PydanticJSONPlainPayloadConverter
from temporalio.converter import CompositePayloadConverter, DataConverter
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import GrpcCompression, RPCError, RPCStatusCode

from tickbook.settings import Settings
from tickbook.store.vault import Vault

RPC_TIMEOUT = timedelta(seconds=10)

_MAC = "tickbook-hmac"
_PERMANENT = (
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.FAILED_PRECONDITION,
    RPCStatusCode.OUT_OF_RANGE,
    RPCStatusCode.UNIMPLEMENTED,
    RPCStatusCode.INTERNAL,
    RPCStatusCode.DATA_LOSS,
    RPCStatusCode.UNAUTHENTICATED,
)


class SignedJson(PydanticJSONPlainPayloadConverter):
    """Puts an HMAC in the metadata, so that the Temporal UI still shows the JSON.

    It is a converter because a codec that raises wedges the workflow, while a signal that cannot
    be converted is only dropped. A codec also costs a walk over every message.
    """

    def __init__(self, key: bytes) -> None:
        super().__init__()
        self._keyed = hmac.new(key, digestmod="sha256")

    def to_payload(self, value: Any) -> Payload | None:
        if payload := super().to_payload(value):
            payload.metadata[_MAC] = self._mac(payload)
        return payload

    def from_payload(self, payload: Payload, type_hint: type | None = None) -> Any:
        if not hmac.compare_digest(payload.metadata.get(_MAC, b""), self._mac(payload)):
            raise ValueError("the payload is not signed by Tickbook")
        return super().from_payload(payload, type_hint)

    def _mac(self, payload: Payload) -> bytes:
        mac = self._keyed.copy()  # This costs less than setting the key again.
        mac.update(payload.data)
        return mac.hexdigest().encode()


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
        # The user's `temporal.toml` is for their own commands, and may name another namespace.
        options |= ClientConfig.load_client_connect_config("default", disable_file=True)
    converter = data_converter(vault)
    return await Client.connect(**options, data_converter=converter, runtime=_runtime(), lazy=lazy)


async def ping(client: Client) -> None:
    """Raises unless the namespace answers. Temporal Cloud refuses gRPC's own health check."""
    request = DescribeNamespaceRequest(namespace=client.namespace)
    await client.workflow_service.describe_namespace(request, timeout=RPC_TIMEOUT)


def log_level_of(error: Exception) -> int:
    """An outage passes by itself. A refusal, as of an expired key, needs an operator."""
    permanent = isinstance(error, RPCError) and error.status in _PERMANENT
    return logging.WARNING if permanent else logging.DEBUG


@cache
def _runtime() -> Runtime:
    """Has the SDK's native part log through Python, in the format of every other line."""
    forwarding = LogForwardingConfig(logging.getLogger("temporalio"))
    logs = LoggingConfig(LoggingConfig.default.filter, forwarding)
    return Runtime(telemetry=TelemetryConfig(logging=logs), worker_heartbeat_interval=None)
