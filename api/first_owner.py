"""Gives an empty database its organization and owner, so that one person needs no set-up."""

from tickbook.core.identity import Storage
from tickbook.home import write_private
from tickbook.service import Service
from tickbook.store import identities
from tickbook.store.database import take_turns, transaction


async def ensure_first_owner(service: Service) -> None:
    settings = service.settings
    async with transaction(service.pool) as connection:
        await take_turns(connection, "first owner")
        owner = await identities.first_owner(connection)
        if owner is None:
            org_id = (await identities.create_organization(connection, "default")).id
            owner = await identities.create(connection, org_id, "owner", "owner", operator=True)
            _, token = await identities.issue_key(connection, owner, "first")
            # The token is saved before the commit, so that a crash cannot leave an owner with no
            # key.
            service.home.create()
            write_private(service.home.owner_token_file, token + "\n")
        if settings.s3_access_key_id and settings.s3_secret_access_key:
            storage = Storage(
                endpoint=settings.s3_endpoint,
                region=settings.s3_region,
                access_key_id=settings.s3_access_key_id,
                secret_access_key=settings.s3_secret_access_key.get_secret_value(),
            )
            held = identities.decrypt_secrets(service.vault, owner.id, owner.secrets)
            updated = held.model_copy(update={"storage": storage})
            await identities.set_secrets(connection, service.vault, owner.id, updated)
