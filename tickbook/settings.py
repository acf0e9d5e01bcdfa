"""The operator's settings: `TICKBOOK_*` variables over `tickbook.toml` in the home folder."""

import json
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from tickbook.core.errors import Invalid
from tickbook.core.runs import ExecutorName
from tickbook.home import Home

HOME_REGION = "local"
DEFAULT_RUNTIME = "default"
REGION_PATTERN = r"^[a-z0-9][a-z0-9-]{0,62}$"


def _absolute(path: Path) -> Path:
    expanded = Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises for an unknown user)
    if not expanded.is_absolute():
        raise ValueError("a path must begin with / or ~/")
    return expanded


AbsolutePath = Annotated[Path, AfterValidator(_absolute)]
Url = Annotated[str, Field(pattern=r"^https?://[^\s/@?#]+(/[^\s?#]*)?$")]

_KEYS_OF: dict[ExecutorName, set[str]] = {
    "local": {"readable", "writable"},
    "kubernetes": {"api_url", "cpus", "gpus", "namespace", "context", "image", "pod_template"},
    "ray": {"api_url", "cpus", "gpus", "address", "token_file"},
}


class Runtime(BaseModel):
    """A profile that a schedule picks by name."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    executor: ExecutorName = "local"
    launcher: list[str] = []
    """The words before the script's path. With none, the file's ending decides."""
    env: dict[str, str] = {}
    readable: list[AbsolutePath] = []
    writable: list[AbsolutePath] = []
    """Files and folders that the sandbox opens to this runtime's scripts."""
    memory_mib: Annotated[int, Field(gt=0)] | None = None
    price_micros_per_second: Annotated[int, Field(ge=0, le=10**9)] = 10

    api_url: Url | None = None
    """Where a remote job finds the API, if that is not the `public_url`."""
    cpus: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    gpus: Annotated[int, Field(ge=0)] | None = None

    namespace: Annotated[str, Field(pattern=REGION_PATTERN)] | None = None
    context: str | None = None
    image: str | None = None
    pod_template: Path | None = None
    """A relative path is read from the home folder."""

    address: Url | None = None
    token_file: AbsolutePath | None = None

    @property
    def is_remote(self) -> bool:
        return self.executor != "local"

    @model_validator(mode="after")
    def _fits_its_executor(self) -> Self:
        others = set().union(*_KEYS_OF.values()) - _KEYS_OF[self.executor]
        if misplaced := sorted(key for key in others if getattr(self, key)):
            raise ValueError(f"the executor {self.executor} takes no {', '.join(misplaced)}")
        if self.executor == "ray" and not self.address:
            raise ValueError("the executor ray needs the `address` of the cluster's dashboard")
        if self.executor == "kubernetes" and not (self.image or self.pod_template):
            raise ValueError("the executor kubernetes needs an `image` or a `pod_template`")
        return self


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="TICKBOOK_", env_ignore_empty=True, extra="forbid", frozen=True
    )

    database_url: SecretStr | None = None
    secret_key: SecretStr | None = None
    temporal_address: str | None = None
    """Set for the embedded server. Otherwise Temporal's own `TEMPORAL_*` variables apply."""
    temporal_ui: str | None = None
    embedded: bool = False

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8470
    public_url: str | None = None

    min_interval: Annotated[int, Field(ge=1)] = 60
    max_schedules: Annotated[int, Field(ge=1)] = 50

    region: Annotated[str, Field(pattern=REGION_PATTERN)] = HOME_REGION
    max_running: Annotated[int, Field(ge=1)] = 32
    runtimes: dict[str, Runtime] = Field(default={}, validate_default=True)
    sandbox: Literal["auto", "required", "optional", "off"] = "auto"

    s3_endpoint: str | None = None
    s3_region: str | None = None
    s3_access_key_id: str | None = None
    s3_secret_access_key: SecretStr | None = None

    smtp_url: SecretStr | None = None
    mail_from: str = "tickbook@localhost"
    heartbeat_url: SecretStr | None = None

    log_retention_days: Annotated[float, Field(gt=0)] | None = None
    item_retention_days: Annotated[float, Field(gt=0)] | None = None

    rollover_events: Annotated[int, Field(ge=20, le=10_000)] = 200
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"

    @field_validator("runtimes")
    @classmethod
    def _with_default_runtime(cls, runtimes: dict[str, Runtime]) -> dict[str, Runtime]:
        return {DEFAULT_RUNTIME: Runtime()} | runtimes

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # The files' values arrive as init arguments, and variables must win over them.
        return env_settings, init_settings


def load_settings(home: Home) -> Settings:
    """Read the settings, with those of the embedded servers if they are running."""
    values: dict[str, Any] = {}
    if home.servers_file.exists():
        values |= json.loads(home.servers_file.read_bytes())
    try:
        if home.settings_file.exists():
            written = tomllib.loads(home.settings_file.read_text(encoding="utf-8-sig"))
            values |= {_setting_name(key): value for key, value in written.items()}
        return Settings(**values)
    except ValidationError as error:
        # Only the name and the rule are shown, since the value may be a secret.
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise Invalid(f"bad setting {'; '.join(faults)}") from None
    except ValueError as error:
        raise Invalid(f"cannot read the settings ({home.settings_file}): {error}") from None


def _setting_name(key: str) -> str:
    """People copy a variable's name into the file, so `TICKBOOK_PORT` is `port`."""
    return key.lower().replace("-", "_").removeprefix("tickbook_")
