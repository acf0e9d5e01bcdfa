"""Exports made from simulated events."""

import json

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tickbook.receipts.envelope import Signer, read_public_keys
from tickbook.receipts.payloads import RECEIPT_TYPE, Receipt, digest_of

SIGNER = Signer(Ed25519PrivateKey.generate())
KEYS = read_public_keys(SIGNER.public_pem.encode())


def signed(events, signer, schedule_id="sch_a"):
    lines, previous = [], None
    for seq, event in enumerate(events, start=1):
        receipt = Receipt(schedule_id=schedule_id, seq=seq, previous=previous, event=event)
        payload = receipt.model_dump_json().encode()
        lines.append(json.dumps(signer.sign(RECEIPT_TYPE, payload).as_json()).encode())
        previous = digest_of(payload)
    return lines
