"""Deletes stored data that has expired, or that nothing refers to. It never deletes a receipt."""

from datetime import timedelta

from tickbook.service import Service
from tickbook.store import catalog, idempotency, outbox, positions, projects, pruning, run_files
from tickbook.store.database import Pool


async def expire(service: Service) -> None:
    pool, settings = service.pool, service.settings
    if days := settings.log_retention_days:
        await run_files.expire(pool, "log", timedelta(days=days))
    if days := settings.item_retention_days:
        await run_files.expire(pool, "items", timedelta(days=days))
        await run_files.expire(pool, "output", timedelta(days=days))
        await projects.expire(pool, timedelta(days=days))
    await catalog.drop_unused_blobs(pool)
    await positions.drop_abandoned(pool)
    await outbox.drop_unsendable(pool)
    await idempotency.drop_expired(pool)


async def prune(pool: Pool) -> None:
    """These read whole tables, so they are done less often."""
    await pruning.drop_answered_commands(pool)
    await pruning.drop_unused_recipes(pool)
    await pruning.drop_gone_runners(pool)
