"""Exports made from simulated events."""

import json

from tickbook.receipts.payloads import RECEIPT_TYPE, Receipt, digest_of


def signed(events, signer, schedule_id="sch_a"):
    lines, previous = [], None
    for seq, event in enumerate(events, start=1):
        receipt = Receipt(schedule_id=schedule_id, seq=seq, previous=previous, event=event)
        payload = receipt.model_dump_json().encode()
        lines.append(json.dumps(signer.sign(RECEIPT_TYPE, payload).as_json()).encode())
        previous = digest_of(payload)
    return lines
