"""How a module declares that one of its commands is incremental."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, model_validator

from tickbook.core.limits import TEN_YEARS_SECONDS
from tickbook.core.values import Value

_Name = Annotated[str, Field(min_length=1, max_length=200)]
_Seconds = Annotated[int, Field(ge=0, le=TEN_YEARS_SECONDS)]


class Incremental(Value):
    """Where Tickbook puts the position into a command's input, and finds items in its output."""

    model_config = ConfigDict(extra="forbid")

    since_param: _Name
    seen_param: _Name | None = None
    items_field: _Name
    cursor_field: _Name
    watermark_from: _Name
    watermark_type: Literal["timestamp"] = "timestamp"
    initial: Literal["now", "today", "epoch"] = "today"
    lookback_seconds: _Seconds = 0
    seen_window_seconds: _Seconds = 7 * 86400

    @model_validator(mode="before")
    @classmethod
    def _look_back_if_ids_are_sent(cls, data: Any) -> Any:
        sends_ids = isinstance(data, dict) and data.get("seen_param")
        return {"lookback_seconds": 300} | data if sends_ids else data

    @property
    def injected(self) -> list[str]:
        return [self.since_param, *([self.seen_param] if self.seen_param else [])]
