"""Channels: what their URLs mean, and sending a message to one.

A URL is a secret, so no error or log line holds any part of one.
"""

import asyncio
import json
import logging
import secrets
import ssl
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from ipaddress import ip_address
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

import httpx
from standardwebhooks.webhooks import Webhook

from tickbook.core.errors import Invalid
from tickbook.core.timestamps import read_timestamp
from tickbook.notify import formats
from tickbook.notify.notices import Deferred, Rejected
from tickbook.notify.wording import Message

if TYPE_CHECKING:
    from apprise import Apprise

TIMEOUT_SECONDS = 15

_BY_APPRISE = (
    *("discord", "gchat", "gotify", "gotifys", "matrix", "matrixs", "mmost", "mmosts", "ntfy"),
    *("ntfys", "opsgenie", "pover", "rocket", "rockets", "tgram", "wxteams", "zulip"),
)
"""Apprise has many more, but some of them run programs or write files on the worker."""
_FORMS = (
    "use an https:// URL, slack+https://, teams+https://, pagerduty://KEY, or an Apprise URL for "
    + ", ".join(_BY_APPRISE)
)
_LONGEST_WAIT = timedelta(hours=1)
_BAD_MESSAGE = (400, 413, 422)


@dataclass(frozen=True)
class Channel:
    kind: str
    url: str = field(repr=False)
    secret: str | None = field(default=None, repr=False)
    """A plain webhook's signing secret, or PagerDuty's routing key."""

    async def send(self, message: Message) -> None:
        """Raise `Deferred` if it is worth another try, and `Rejected` if it is not."""
        match self.kind:
            case "webhook":
                await self._post(formats.webhook(message), sign_as=message.id.replace(".", "_"))
            case "slack":
                await self._post(formats.slack(message))
            case "teams":
                await self._post(formats.teams(message))
            case "pagerduty":
                for body in formats.pagerduty(message, self.secret or ""):
                    await self._post(body)
            case _:
                title, text = formats.inert(message.title), formats.inert(message.body)
                if not await asyncio.to_thread(lambda: _apprise(self.url).notify(text, title)):
                    raise Deferred("the service did not take the notice")

    async def _post(self, body: formats.Body, sign_as: str | None = None) -> None:
        content, headers = json.dumps(body), {"Content-Type": "application/json"}
        if sign_as and self.secret:
            now = datetime.now(UTC)
            headers |= {
                "webhook-id": sign_as,
                "webhook-timestamp": str(int(now.timestamp())),
                "webhook-signature": Webhook(self.secret).sign(sign_as, now, content),
            }
        try:
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                httpx.AsyncClient(verify=_tls(), timeout=None, follow_redirects=False) as client,
                client.stream("POST", self.url, content=content, headers=headers) as reply,
            ):
                _check(reply)
        except TimeoutError:
            raise Deferred(f"no answer within {TIMEOUT_SECONDS} seconds") from None
        except httpx.HTTPError as error:
            raise Deferred(f"cannot reach the service ({type(error).__name__})") from None


def parse_channel(typed: str) -> Channel:
    """A plain webhook gets a new signing secret."""
    scheme, _, rest = typed.strip().partition("://")
    scheme = scheme.lower()
    if scheme in _BY_APPRISE:
        return _by_apprise(scheme, f"{scheme}://{rest}")
    if scheme == "slack":
        scheme, rest = "slack+https", f"hooks.slack.com/services/{rest}"
    elif scheme == "pagerduty":
        key, _, query = rest.partition("?")
        host = "events.eu.pagerduty.com" if "region=eu" in query.lower() else "events.pagerduty.com"
        scheme, rest = "pagerduty+https", f"{key.partition('@')[0].strip('/')}@{host}/v2/enqueue"
    kind, _, transport = scheme.rpartition("+")
    if kind not in ("", "slack", "teams", "pagerduty") or transport not in ("http", "https"):
        raise Invalid(f"is not a channel's URL; {_FORMS}", field="url")
    url = _checked(f"{transport}://{rest}")
    if kind == "pagerduty":
        if not url.username:
            raise Invalid("needs the integration key, as in pagerduty://KEY", field="url")
        return Channel(kind, str(url.copy_with(username=None, userinfo=b"")), url.username)
    if kind or url.host == "hooks.slack.com":
        return Channel(kind or "slack", str(url))
    return Channel("webhook", str(url), f"whsec_{b64encode(secrets.token_bytes(32)).decode()}")


def _checked(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
        if not url.host or urlsplit(text).port == 0 or len(text.split()) > 1:
            raise ValueError
    except (httpx.InvalidURL, ValueError):
        raise Invalid("needs a host, a valid port if any, and no spaces", field="url") from None
    with suppress(ValueError):
        if ip_address(url.host).is_link_local:
            raise Invalid("cannot be a link-local address", field="url")
    return url


def _check(reply: httpx.Response) -> None:
    answer = f"the service answered {reply.status_code}"
    if reply.status_code in _BAD_MESSAGE:
        raise Rejected(answer)
    if 300 <= reply.status_code < 400:
        raise Deferred(f"{answer}, and redirects are not followed; set the final URL")
    if not reply.is_success:
        raise Deferred(answer, _retry_after(reply.headers.get("Retry-After", "")))


def _retry_after(header: str) -> timedelta | None:
    try:
        if header.isdigit():
            wait = timedelta(seconds=int(header))
        else:
            wait = read_timestamp(header) - datetime.now(UTC)
    except (ValueError, TypeError, OverflowError):
        return None
    return min(max(wait, timedelta(seconds=1)), _LONGEST_WAIT)


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _by_apprise(scheme: str, url: str) -> Channel:
    options = unquote(url.partition("?")[2]).lower()
    if "template" in options or "redirect" in options:
        rule = "cannot have a template, which is a file on the worker, or follow redirects"
        raise Invalid(rule, field="url")
    if not _apprise(url):
        raise Invalid(f"is not in the form that Apprise gives for {scheme}://", field="url")
    return Channel(scheme, url)


def _apprise(url: str) -> "Apprise":
    from apprise import Apprise, AppriseAsset  # It is slow to load, and seldom needed.

    logging.getLogger("apprise").disabled = True  # Its warnings quote URLs.
    return Apprise(url, asset=AppriseAsset(http_redirects=False))
