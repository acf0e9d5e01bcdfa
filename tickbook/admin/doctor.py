"""`tickbook doctor`. It installs and writes nothing, and gives each server a time limit.

All that it starts is one trial job for each remote runtime.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from temporalio.service import RPCError, RPCStatusCode

from tickbook.admin import access, machine
from tickbook.admin.clusters import check_runtimes
from tickbook.admin.findings import Finding, fault, ok, warning
from tickbook.admin.holds import check_held
from tickbook.core.amounts import counted
from tickbook.core.errors import TickbookError
from tickbook.core.overdue import EXPLANATIONS
from tickbook.core.rules.turn import GRACE
from tickbook.home import Home
from tickbook.notify import mail
from tickbook.settings import Settings, load_settings
from tickbook.store import checks, health, runners
from tickbook.store.database import Pool, now
from tickbook.store.keyring import Keyring
from tickbook.store.timeouts import within
from tickbook.store.vault import Vault, read_secret
from tickbook.temporal.client import connect, ping

_TIMEOUT_SECONDS = 10
_NOTICEABLE_SKEW_SECONDS = 0.25
_NAMED_SCHEDULES = 3
_START = "start it with `tickbook up`"


async def examine(home: Home) -> list[Finding]:
    try:
        findings = [machine.check_disk(home), machine.check_file_modes(home)]
        settings = load_settings(home)
    except OSError as error:
        remedy = "run this as the service's user, with its TICKBOOK_HOME"
        return [fault("settings", f"cannot read {error.filename}: {error.strerror}", remedy)]
    except TickbookError as error:
        remedy = f"correct it in {home.settings_file}, or in its TICKBOOK_ variable"
        return [fault("settings", str(error), remedy), *findings]
    database, temporal, sandbox, runtimes = await asyncio.gather(
        _check_database(home, settings),
        _check_temporal(home, settings),
        asyncio.to_thread(machine.check_sandbox, home, settings),
        check_runtimes(home, settings),
    )
    valid = ok("settings", f"valid, with the home at {home.path}")
    return [valid, *database, temporal, sandbox, *runtimes, *findings]


async def _check_database(home: Home, settings: Settings) -> list[Finding]:
    if settings.database_url is None and access.has_embedded_database(home):
        return [fault("database", "the embedded database is not running", _START)]
    if settings.database_url is None:
        remedy = "run `tickbook up`, or set TICKBOOK_HOME or TICKBOOK_DATABASE_URL"
        return [fault("database", f"{home.path} holds none, and none is named", remedy)]
    findings: list[Finding] = []

    async def look(url: str) -> None:
        async with access.connected(url) as database:
            async for finding in _look_inside(home, settings, database.pool):
                findings.append(finding)

    try:
        await within(_TIMEOUT_SECONDS, look(settings.database_url.get_secret_value()))
    except (TickbookError, *access.DATABASE_ERRORS) as error:
        remedy = (
            "check the server, and the address, password and sslmode in TICKBOOK_DATABASE_URL"
            if access.is_external(home, settings)
            else f"read {home.path / 'logs/postgres.log'}; if the stack is down, {_START}"
        )
        findings.append(fault("database", access.in_words(error), remedy))
    return findings


async def _look_inside(home: Home, settings: Settings, pool: Pool) -> AsyncIterator[Finding]:
    yield ok("database", f"PostgreSQL {await pool.fetchval('SHOW server_version')} answers")
    yield await _check_clock(pool)
    applied, known = await checks.migrations(pool)
    if applied != known:
        remedy = "upgrade Tickbook here" if applied > known else "start the API or a worker"
        yield fault("migrations", f"the database is at {applied}, this version at {known}", remedy)
        return
    yield ok("migrations", f"up to date, at {applied}")
    yield await _check_secret_key(home, settings, pool)
    yield await _check_read_tables(pool)
    yield await _check_workers(pool)
    yield await _check_ticks(pool)
    yield await check_held(pool)
    yield await _check_mail(settings, pool)


async def _check_clock(pool: Pool) -> Finding:
    """Compare the clocks, leaving out any difference that the round trip could explain."""
    before, theirs, after = datetime.now(UTC), await now(pool), datetime.now(UTC)
    skew = max((before - theirs).total_seconds(), (theirs - after).total_seconds())
    if skew < _NOTICEABLE_SKEW_SECONDS:
        return ok("clock", "agrees with the database's")
    level = fault if skew >= GRACE.total_seconds() else warning
    return level("clock", f"{skew:.1f} s off the database's", "run NTP on both machines")


async def _check_secret_key(home: Home, settings: Settings, pool: Pool) -> Finding:
    try:
        await Keyring(Vault(read_secret(home, settings))).signer(pool)
    except (TickbookError, ValueError) as error:
        remedy = "give every process the secret key that the first one made; a backup holds it"
        return fault("secret key", str(error), remedy)
    return ok("secret key", "opens the signing key")


async def _check_read_tables(pool: Pool) -> Finding:
    if count := await checks.count_underived(pool):
        message = f"out of step with the receipts of {counted(count, 'schedule')}"
        return fault("read tables", message, "run `tickbook rebuild`")
    return ok("read tables", "stand at each schedule's last receipt")


async def _check_workers(pool: Pool) -> Finding:
    alive = await runners.alive(pool)
    if not alive:
        return fault("workers", "none is alive", "start `tickbook worker`, or read its log")
    served = sorted({worker.region for worker in alive})
    unserved = {r: n for r, n in (await checks.regions_in_use(pool)).items() if r not in served}
    if unserved:
        regions = ", ".join(f"{r} ({counted(n, 'schedule')})" for r, n in unserved.items())
        remedy = f"start a worker with TICKBOOK_REGION={min(unserved)}, or edit the schedules"
        return fault("workers", f"none in region {regions}", remedy)
    return ok("workers", f"{len(alive)} alive, in {', '.join(served)}")


async def _check_ticks(pool: Pool) -> Finding:
    overdue = await health.overdue(pool)
    if not overdue:
        return ok("ticks", "no schedule is overdue")
    problems, remedies = [], []
    for why, (problem, remedy) in EXPLANATIONS.items():
        if names := [f"{each.name} ({key})" for key, each in overdue.items() if each.why == why]:
            shown, others = names[:_NAMED_SCHEDULES], len(names) - _NAMED_SCHEDULES
            more = f" and {others:,} more" if others > 0 else ""
            problems.append(f"{', '.join(shown)}{more}: {problem}")
            remedies.append(remedy)
    message = ". ".join([f"{counted(len(overdue), 'schedule')} overdue", *problems])
    return fault("ticks", message, "; ".join(remedies))


async def _check_mail(settings: Settings, pool: Pool) -> Finding:
    if settings.smtp_url:
        try:
            server = mail.Server.parse(settings.smtp_url.get_secret_value())
            await server.check()
        except TickbookError as error:
            return fault("mail", str(error), "check the mail server and TICKBOOK_SMTP_URL")
        return ok("mail", f"{server.host} accepts a connection")
    if count := await checks.count_notifying(pool):
        message = f"no server is set, so the notices of {counted(count, 'schedule')} are not sent"
        return fault("mail", message, "set TICKBOOK_SMTP_URL for the workers")
    return ok("mail", "no schedule asks for any")


async def _check_temporal(home: Home, settings: Settings) -> Finding:
    own = "check the server, TEMPORAL_ADDRESS, and the API key and TLS variables"
    embedded = f"read {home.path / 'logs/temporal.log'}; if the stack is down, {_START}"
    try:
        if not access.names_temporal(settings):
            remedy = f"set TEMPORAL_ADDRESS, or {_START}"
            return fault("temporal", "no server is named, and no embedded one is running", remedy)
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            # No payload is sent, so any key will do, and a missing one is not reported twice.
            client = await connect(settings, Vault(secrets.token_hex(32)), lazy=False)
            await ping(client)
    except (RuntimeError, RPCError, OSError, ValueError) as error:
        if isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND:
            return fault("temporal", str(error), "create it, or correct TEMPORAL_NAMESPACE")
        return fault("temporal", access.in_words(error), embedded if settings.embedded else own)
    return ok("temporal", f"answers, and has the namespace {client.namespace}")
