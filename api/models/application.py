"""What `apply` is sent. Files are named by the digests of blobs that were uploaded before."""

from typing import Annotated

from pydantic import Field

from api.models.fields import Body, PoolName, PoolSize, ProjectName, ScriptKey, Sha256
from api.models.specs import NewSchedule, NewWorkflow, PositionChoice


class Deployment(Body):
    name: ProjectName
    sha256: Sha256 = Field(description="Of its bundle, an uncompressed tar archive.")
    parts: Annotated[list[Sha256], Field(max_length=20_000, fail_fast=True)] | None = Field(
        None, description="The blobs that join into the bundle. Not needed for one deployed before."
    )
    commit: Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")] | None = None


class Application(Body):
    schedules: Annotated[list[NewSchedule], Field(max_length=20_000, fail_fast=True)]
    project: Deployment | None = None
    modules: Annotated[list[Sha256], Field(max_length=200, fail_fast=True)] = []
    scripts: Annotated[dict[ScriptKey, Sha256], Field(max_length=40_000, fail_fast=True)] = {}
    pools: Annotated[dict[PoolName, PoolSize], Field(max_length=1000, fail_fast=True)] = {}
    workflows: Annotated[list[NewWorkflow], Field(max_length=1000, fail_fast=True)] = []
    prune: bool = False
    take_over: bool = Field(
        False,
        description="Take the schedules and saved workflows of another project, and have a "
        "schedule that runs as another person run as you if its code changes.",
    )
    dry_run: bool = False
    position: PositionChoice | None = None
