"""Everything about a remote run that is fixed before its job is created."""

import hmac

from pydantic import AwareDatetime, Field

from tickbook.core.values import Value
from tickbook.executors.remote.cluster import Address, JobRequest
from tickbook.runner.inputs import RunNotes
from tickbook.store import remote_runs
from tickbook.store.database import Sql
from tickbook.store.remote_runs import Step
from tickbook.store.vault import Vault


class Environment(Value):
    """How the agent builds a step's Python environment."""

    requires_python: str
    uv_arguments: list[str]
    ignored_variables: list[str]
    """The `UV_*` variables that would override the script's or the project's own settings."""


class StepPlan(Value):
    sha256: str
    argv: list[str]
    in_project: bool
    environment: Environment | None


class Instructions(Value):
    """What the agent is given."""

    root: str
    """The worker's folder. Words of `argv` that begin with it stand for the agent's own."""
    steps: dict[Step, StepPlan]
    settings: dict[str, str]
    """The runtime's variables, which uv also gets."""
    variables: dict[str, str] = Field(repr=False)
    secrets: list[str] = Field(repr=False)
    timeout_seconds: float
    memory_bytes: int | None


class Plan(Value):
    notes: RunNotes
    project_name: str | None
    api_url: str
    address: Address
    job: JobRequest
    instructions: Instructions

    def encrypted(self, vault: Vault, run_id: str) -> bytes:
        return vault.encrypt(self.model_dump_json().encode(), f"{run_id} plan")

    @classmethod
    async def load(cls, sql: Sql, vault: Vault, run_id: str) -> "Plan | None":
        stored = await remote_runs.encrypted_plan(sql, run_id)
        return cls.model_validate_json(vault.decrypt(stored, f"{run_id} plan")) if stored else None


class Ending(Value):
    """How a step ended, as its agent reports it. The times are by the database's clock."""

    exit_code: int | None = Field(None, ge=0, le=255)
    started_at: AwareDatetime | None = None
    ended_at: AwareDatetime
    stopped_for: str | None = Field(None, max_length=2000)
    detail: str = Field("", max_length=4000)
    output_bytes: int = Field(0, ge=0)
    output_is_plain: bool = True


def run_token(vault: Vault, run_id: str) -> str:
    """It lets one agent claim this run while it is open, and opens nothing else."""
    return hmac.new(vault.key_for("run token"), run_id.encode(), "sha256").hexdigest()
