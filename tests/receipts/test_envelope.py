"""The forms of envelope that the DSSE specification has every verifier accept."""

import json
from base64 import urlsafe_b64encode

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tickbook.receipts.envelope import NotAuthentic, Signer, open_envelope, read_public_keys

OURS, RETIRED, THEIRS = (Signer(Ed25519PrivateKey.generate()) for _ in range(3))
KEYS = read_public_keys((RETIRED.public_pem + OURS.public_pem).encode())
PAYLOAD = b"\xfb\xff\xfe\x00"  # Its base64 differs between the two alphabets, and is padded.


def signature(signer, payload=PAYLOAD):
    return signer.sign("test", payload).as_json()["signatures"][0]


def opened(**changes):
    envelope = OURS.sign("test", PAYLOAD).as_json() | changes
    return open_envelope(json.dumps(envelope).encode(), "test", KEYS)


@pytest.mark.parametrize(
    "changes",
    [
        {"payload": urlsafe_b64encode(PAYLOAD).decode()},
        {"payload": urlsafe_b64encode(PAYLOAD).decode().rstrip("=")},
        {"signatures": [{"sig": signature(OURS)["sig"]}]},
        {"signatures": [signature(OURS) | {"keyid": "another tool's name for it"}]},
        {"signatures": [signature(THEIRS), signature(OURS)]},
        {"signatures": [signature(OURS), signature(RETIRED, b"other")]},
    ],
)
def test_it_is_authentic_if_a_trusted_key_made_one_signature(changes):
    assert opened(**changes) == PAYLOAD


@pytest.mark.parametrize(
    ("signatures", "fault"),
    [
        ([], "no signature"),
        (["text"], "not a DSSE envelope"),
        ([signature(THEIRS)], "was not supplied"),
        ([{"sig": signature(THEIRS)["sig"]}], "does not match"),
        ([signature(OURS, b"other"), signature(THEIRS)], "does not match"),
    ],
)
def test_it_is_not_authentic_otherwise(signatures, fault):
    with pytest.raises(NotAuthentic, match=fault):
        opened(signatures=signatures)
