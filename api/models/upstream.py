"""A schedule's `after`, as it is sent and read."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from api.models.fields import Body, Name
from tickbook.core import limits


class Upstream(Body):
    schedule: Annotated[Name, Field(description="Its name or id.")]
    lookback_seconds: Annotated[
        int,
        Field(
            ge=0,
            le=limits.TEN_YEARS_SECONDS,
            description="How much of the upstream's time a window needs before its own start.",
        ),
    ] = 0
    ignore_paused: bool = Field(False, description="Do not wait for the upstream's paused time.")

    def in_brief(self) -> str | dict[str, object]:
        """Its name alone, if that says everything."""
        given = self.model_dump(exclude_defaults=True)
        return given if len(given) > 1 else self.schedule


def _as_object(given: object) -> object:
    return {"schedule": given} if isinstance(given, str) else given


After = Annotated[
    list[Annotated[Upstream, BeforeValidator(_as_object, json_schema_input_type=str | Upstream)]],
    Field(max_length=limits.UPSTREAMS, fail_fast=True),
]
