"""DSSE envelopes, signed with Ed25519."""

import hashlib
import json
import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    load_pem_public_key,
)

from tickbook.core.errors import Invalid

TrustedKeys = Mapping[str, Ed25519PublicKey]

_PEM = re.compile(rb"-----BEGIN PUBLIC KEY-----.+?-----END PUBLIC KEY-----", re.DOTALL)


class NotAuthentic(Exception):
    pass


class Envelope(NamedTuple):
    payload_type: str
    payload: bytes
    key_id: str
    signature: bytes

    def as_json(self) -> dict[str, object]:
        return {
            "payloadType": self.payload_type,
            "payload": b64encode(self.payload).decode(),
            "signatures": [{"keyid": self.key_id, "sig": b64encode(self.signature).decode()}],
        }

    def verified_payload(self, payload_type: str, keys: TrustedKeys) -> bytes:
        if self.payload_type != payload_type:
            raise NotAuthentic(f"its payload type is not {payload_type}")
        # In DSSE a key id is an optional hint that nobody signed, so it only sets the order.
        message = _signed_bytes(payload_type, self.payload)
        for key_id in sorted(keys, key=lambda key_id: key_id != self.key_id):
            with suppress(InvalidSignature):
                keys[key_id].verify(self.signature, message)
                return self.payload
        if self.key_id and self.key_id not in keys:
            raise NotAuthentic(f"it is signed by key {self.key_id!r}, which was not supplied")
        raise NotAuthentic("its signature does not match its content")


def open_envelope(text: bytes, payload_type: str, keys: TrustedKeys) -> bytes:
    """The payload of an envelope in JSON, if a trusted key made any one of its signatures."""
    try:
        fields = json.loads(text)
        kind, payload = str(fields["payloadType"]), _from_base64(fields["payload"])
        candidates = [
            Envelope(kind, payload, str(each.get("keyid") or ""), _from_base64(each["sig"]))
            for each in fields["signatures"]
        ]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise NotAuthentic("it is not a DSSE envelope") from None
    fault = NotAuthentic("it has no signature")
    # The signatures that name a trusted key come last, since their fault says the most.
    for candidate in sorted(candidates, key=lambda candidate: candidate.key_id in keys):
        try:
            return candidate.verified_payload(payload_type, keys)
        except NotAuthentic as error:
            fault = error
    raise fault


class Signer:
    def __init__(self, key: Ed25519PrivateKey) -> None:
        self._key = key
        self.key_id = key_id_of(key.public_key())

    @property
    def public_pem(self) -> str:
        public = self._key.public_key()
        return public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()

    def sign(self, payload_type: str, payload: bytes) -> Envelope:
        signature = self._key.sign(_signed_bytes(payload_type, payload))
        return Envelope(payload_type, payload, self.key_id, signature)


def key_id_of(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]


def read_public_keys(pem: bytes) -> TrustedKeys:
    """Every key in a PEM file, which after a rotation holds more than one."""
    try:
        keys = [load_pem_public_key(block) for block in _PEM.findall(pem)]
    except (ValueError, UnsupportedAlgorithm):
        keys = []
    if trusted := {key_id_of(key): key for key in keys if isinstance(key, Ed25519PublicKey)}:
        return trusted
    raise Invalid("holds no Ed25519 public key in PEM form", field="key")


def _from_base64(text: str) -> bytes:
    """DSSE allows both the standard and the URL-safe alphabet, and the latter is often unpadded."""
    return b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)


def _signed_bytes(payload_type: str, payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    kind = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)
