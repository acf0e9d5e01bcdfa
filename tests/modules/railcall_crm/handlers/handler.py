"""Written as RailCall's modules are: all that it needs comes from `__rc_helpers__`."""

import json
import os
from urllib.parse import urlencode

HELPERS = globals().get("__rc_helpers__") or {}


def crm_changed_contacts(inputs, stamp):
    if not HELPERS["vault_get"]("crm") or HELPERS["vault_get"]("absent") is not None:
        raise RuntimeError("the vault has the wrong entries")
    notes = os.path.join(HELPERS["WS"], "crm", "pages.json")  # noqa: PTH118
    page = 0
    while page is not None:
        token = __rc_helpers__["oauth_refresh"]("crm")  # noqa: F821
        query = urlencode({"since": inputs["modified_after"], "page": page})
        status, body = HELPERS["http_get_json"](
            f"{token['instance_url']}/contacts?{query}",
            timeout=10,
            headers={"Authorization": f"Bearer {token['access_token']}"},
        )
        if status != 200:
            raise RuntimeError(f"the CRM answered {status}")
        reply = json.loads(body)
        HELPERS["jsave"](notes, HELPERS["jload"](notes, []) + reply["contacts"])
        page = reply["next"]
    contacts = HELPERS["jload"](notes, [])
    return {"contacts": contacts, "digest": HELPERS["airlock_payload_hash"]("crm", contacts)}, None
