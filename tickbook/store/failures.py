"""Which errors mean that the database is unavailable."""

import asyncpg


class Unreachable(ConnectionError):
    """No usable connection could be made. Any other `OSError` is not the database's."""


class Misconfigured(Unreachable):
    """The address, the login or a certificate was refused, so a first connection gives up."""


class NoAnswer(Unreachable, TimeoutError):
    def __init__(self) -> None:
        super().__init__("no answer in time")


UNAVAILABLE = (
    Unreachable,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.InsufficientResourcesError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.TransactionRollbackError,
    asyncpg.PostgresSystemError,
)
"""Failures that say nothing against the statement, so that trying again may succeed."""
