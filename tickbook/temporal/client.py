"""A Temporal client whose payloads are plain JSON, and signed."""

import dataclasses
import hmac
from collections.abc import Sequence
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.envconfig import ClientConfig

from tickbook.settings import Settings
from tickbook.vault import Vault

_MAC = "tickbook-hmac"


class SigningCodec(PayloadCodec):
    """Puts an HMAC in the metadata, so that the Temporal UI still shows the JSON."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [
            Payload(metadata={**payload.metadata, _MAC: self._mac(payload)}, data=payload.data)
            for payload in payloads
        ]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        # Raising here would wedge the workflow. An unknown encoding only drops the signal.
        return [
            payload
            if hmac.compare_digest(payload.metadata.get(_MAC, b""), self._mac(payload))
            else Payload(metadata={"encoding": b"not signed by Tickbook"})
            for payload in payloads
        ]

    def _mac(self, payload: Payload) -> bytes:
        signed = payload.metadata.get("encoding", b"") + b"\0" + payload.data
        return hmac.digest(self._key, signed, "sha256").hex().encode()


def data_converter(vault: Vault) -> DataConverter:
    codec = SigningCodec(vault.key_for("temporal payloads"))
    return dataclasses.replace(pydantic_data_converter, payload_codec=codec)


async def connect(settings: Settings, vault: Vault, *, lazy: bool) -> Client:
    options: dict[str, Any] = {"target_host": settings.temporal_address or "localhost:7233"}
    if not settings.embedded:
        options |= ClientConfig.load_client_connect_config()
    return await Client.connect(**options, data_converter=data_converter(vault), lazy=lazy)
