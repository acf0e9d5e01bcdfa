"""Fetches the orders from a given time on. Tickbook keeps that time, and drops the repeats."""

import json
import os
from urllib.parse import urlencode
from urllib.request import Request, urlopen


def shop_new_orders(inputs, context):
    url = f"{os.environ['SHOP_URL']}/orders?{urlencode({'since': inputs['since']})}"
    headers = {"Authorization": f"Bearer {os.environ['SHOP_TOKEN']}"}
    with urlopen(Request(url, headers=headers), timeout=60) as reply:
        return json.load(reply)
