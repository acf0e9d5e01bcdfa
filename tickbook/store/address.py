"""Reads a PostgreSQL URL: the options that asyncpg lacks, and a safe default for TLS."""

import os
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tickbook.store.failures import Misconfigured

_CONNECT_SECONDS = 10
_FILE_OPTIONS = ("sslrootcert", "sslcert", "sslkey", "sslcrl")


@dataclass(frozen=True)
class Address:
    urls: list[str] = field(repr=False)
    """One for each host, because asyncpg would spend the whole timeout on a host that hangs."""
    connect_seconds: int
    tls: ssl.SSLContext | None
    """Replaces the TLS options of the URL."""

    @classmethod
    def parse(cls, url: str) -> "Address":
        parts = urlsplit(url)
        options = dict(parse_qsl(parts.query, strict_parsing=True))
        seconds = options.pop("connect_timeout", "0")
        if not seconds.isdecimal():
            raise Misconfigured("connect_timeout must be a whole number of seconds")
        login, at, hosts = parts.netloc.rpartition("@")
        named = hosts or options.get("host") or os.environ.get("PGHOST", "")
        chosen = "sslmode" in options or "service" in options or "PGSSLMODE" in os.environ
        if not chosen and not all(map(_is_local, named.split(","))):
            options["sslmode"] = "verify-full"
            options.setdefault("sslrootcert", os.environ.get("PGSSLROOTCERT", "system"))
        trusts_system = options.get("sslrootcert") == "system"
        if trusts_system:
            del options["sslrootcert"]
        _require_files(options)
        rest = f"{parts.path}?{urlencode(options)}"
        return cls(
            urls=[f"{parts.scheme}://{login}{at}{host}{rest}" for host in hosts.split(",")],
            connect_seconds=int(seconds) or _CONNECT_SECONDS,
            tls=_trusting_the_system(options) if trusts_system else None,
        )


def _is_local(host_and_port: str) -> bool:
    """Whether it names a Unix socket or the loopback interface, where nobody is on the wire."""
    if unquote(host_and_port).startswith("/"):
        return True
    host = urlsplit(f"//{host_and_port}").hostname or "localhost"
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def _require_files(options: dict[str, str]) -> None:
    """Left to asyncpg, a missing file would look like the missing socket of a stopped server."""
    for name in _FILE_OPTIONS:
        if path := options.get(name):
            try:
                Path(path).open("rb").close()
            except OSError as error:
                raise Misconfigured(f"{name}: cannot read {path}: {error.strerror}") from None


def _trusting_the_system(options: dict[str, str]) -> ssl.SSLContext:
    # Anybody can get a certificate from a public authority, so only the name proves anything.
    if options.get("sslmode", "verify-full") != "verify-full":
        raise Misconfigured("sslrootcert=system needs sslmode=verify-full")
    context = ssl.create_default_context()
    if certificate := options.get("sslcert"):
        context.load_cert_chain(certificate, options.get("sslkey"), options.get("sslpassword", ""))
    if revoked := options.get("sslcrl"):
        context.load_verify_locations(revoked)
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    return context
