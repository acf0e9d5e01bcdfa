"""Puts the events of simulated schedules into the real store."""

from tickbook.core.facts import Signing
from tickbook.store import identities, schedules
from tickbook.store.database import transaction
from tickbook.store.keyring import Keyring
from tickbook.store.vault import Vault

KEYRING = Keyring(Vault("k" * 32))


async def add_journal(pool, world, name):
    async with transaction(pool) as connection:
        organization = await identities.create_organization(connection, name)
        owner = await identities.create(connection, organization.id, name, "owner")
        terms = world.state.terms
        terms = terms.model_copy(update={"job": terms.job.model_copy(update={"run_as": owner.id})})
        saved = schedules.Saved("{}", terms, [], None, [])
        await schedules.insert(connection, organization.id, name, saved, direct=False)


def signing(name, events, start=0, end=None):
    """Of `events[start:end]`."""
    return Signing(schedule_id=name, first_seq=start + 1, events=events[start:end], answers=[])
