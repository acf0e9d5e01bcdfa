"""How Tickbook connects to a mail server: TLS, certificates and passwords."""

from contextlib import ExitStack, closing
from email.message import EmailMessage

import aiosmtplib
import pytest
from aiosmtpd.smtp import AuthResult

from tests.operations.tls import Authority
from tests.support import Smtp
from tickbook.core.errors import TickbookError
from tickbook.notify.mail import Rejected, Server

TO = "ops@example.com"
SIGNED_IN = "tickbook:p%40ss@"


def authenticate(server, session, envelope, mechanism, given):
    return AuthResult(success=tuple(given) == (b"tickbook", b"p@ss"), handled=False)


@pytest.fixture
def authority(tmp_path):
    """Nothing trusts its certificate unless the test says so."""
    return Authority(tmp_path / "tls")


@pytest.fixture
def start():
    with ExitStack() as cleanup:
        yield lambda **options: cleanup.enter_context(closing(Smtp(**options).start()))


@pytest.fixture
def as_if_remote(monkeypatch):
    monkeypatch.setattr("tickbook.notify.mail._LOCAL_HOSTS", ())


def with_password(authority):
    context = authority.server_context()
    return {"tls_context": context, "auth_required": True, "authenticator": authenticate}


async def send(url):
    message = EmailMessage()
    message["From"], message["To"] = "tickbook@example.com", TO
    await Server.parse(url).send(message)


async def test_localhost_may_have_a_self_signed_certificate(start, authority):
    smtp = start(**with_password(authority))
    await send(f"smtp://{SIGNED_IN}localhost:{smtp.port}")
    assert len(smtp.mail_to(TO)) == 1


async def test_a_relay_that_takes_no_password_may_have_one_too(start, authority, as_if_remote):
    smtp = start(tls_context=authority.server_context(), require_starttls=True)
    await send(smtp.url)
    assert len(smtp.mail_to(TO)) == 1


async def test_a_password_leaves_the_machine_only_under_verified_tls(
    start, authority, as_if_remote, monkeypatch
):
    plain = start(auth_require_tls=False, authenticator=authenticate)
    with pytest.raises(aiosmtplib.SMTPException, match="STARTTLS"):
        await send(f"smtp://{SIGNED_IN}127.0.0.1:{plain.port}")

    smtp = start(**with_password(authority))
    url = f"smtp://{SIGNED_IN}127.0.0.1:{smtp.port}"
    with pytest.raises(TickbookError, match="certificate verify failed"):
        await Server.parse(url).check()
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.root))
    await send(url)
    assert (len(plain.mail_to(TO)), len(smtp.mail_to(TO))) == (0, 1)


async def test_a_check_names_a_wrong_password_and_sends_nothing(start, authority):
    smtp = start(**with_password(authority))
    await Server.parse(f"smtp://{SIGNED_IN}localhost:{smtp.port}").check()
    with pytest.raises(TickbookError, match="535"):
        await Server.parse(f"smtp://tickbook:wrong@localhost:{smtp.port}").check()
    assert smtp.mail_to(TO) == []


async def test_only_a_permanent_refusal_is_a_rejection(start):
    smtp = start()
    for reply, error in [("450 Later", aiosmtplib.SMTPException), ("550 Unknown", Rejected)]:
        smtp.replies[TO] = reply
        with pytest.raises(error):
            await send(smtp.url)
