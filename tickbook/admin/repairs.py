"""`tickbook rebuild` and `tickbook owner-token`. Both are safe while the service runs."""

import json
from dataclasses import dataclass

from tickbook.admin.access import (
    has_embedded_database,
    names_temporal,
    open_database,
    require_this_version,
)
from tickbook.core.errors import NotFound
from tickbook.home import Home, write_private
from tickbook.settings import load_settings
from tickbook.store import identities, journals, rebuilding
from tickbook.store.database import Pool, transaction
from tickbook.store.keyring import Keyring
from tickbook.store.vault import Vault, read_secret
from tickbook.temporal.client import connect
from tickbook.temporal.signals import Signals


@dataclass
class Rebuilt:
    journals: int = 0
    receipts: int = 0


async def rebuild(home: Home) -> Rebuilt:
    """Rebuild each journal in its own transaction, so that a schedule waits only for its own."""
    done = Rebuilt()
    async with open_database(home) as database:
        await require_this_version(database.pool)
        settings = load_settings(home)
        vault = Vault(read_secret(home, settings))
        await Keyring(vault).signer(database.pool)
        async for schedule_id in journals.all_ids(database.pool):
            done.receipts += await rebuilding.rebuild(database.pool, schedule_id)
            done.journals += 1
        if names_temporal(settings):
            # A workflow that found its tables empty has gone to sleep. Workers would wake it too,
            # but only once a tick is overdue.
            signals = Signals(await connect(settings, vault, lazy=True))
            for schedule_id in await journals.open_ids(database.pool):
                if not await signals.nudge(schedule_id, "the read tables were rebuilt"):
                    break
    return done


async def new_owner_token(home: Home) -> str:
    """Issue a key, and write it to the files that held the old one so that the CLI works again."""
    async with open_database(home) as database:
        await require_this_version(database.pool)
        token = await issue_operator_key(database.pool)
        if has_embedded_database(home) or home.owner_token_file.exists():
            write_private(home.owner_token_file, token + "\n")
        if home.client_file.exists():
            client = json.loads(home.client_file.read_bytes()) | {"token": token}
            write_private(home.client_file, json.dumps(client, indent=2))
    return token


async def issue_operator_key(pool: Pool) -> str:
    """An operator who left or stepped down is made an owner again."""
    async with transaction(pool) as connection:
        operator = await identities.first_owner(connection)
        if operator is None:
            raise NotFound("the database has no owner yet: start the API once")
        await identities.set_disabled(connection, operator.id, False)
        await identities.set_role(connection, operator.id, "owner")
        return (await identities.issue_key(connection, operator, "recovery"))[1]
