"""The operator's settings: `TICKBOOK_*` variables over `tickbook.toml` in the home folder."""

import json
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from tickbook.core.errors import Invalid
from tickbook.home import Home

HOME_REGION = "local"
DEFAULT_RUNTIME = "default"
REGION_PATTERN = r"^[a-z0-9][a-z0-9-]{0,62}$"


def _absolute(path: Path) -> Path:
    expanded = Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises for an unknown user)
    if not expanded.is_absolute():
        raise ValueError("a path must begin with / or ~/")
    return expanded


SandboxPath = Annotated[Path, AfterValidator(_absolute)]


class Runtime(BaseModel):
    """A profile that a schedule picks by name."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    launcher: list[str] = []
    """The words before the script's path. With none, the file's ending decides."""
    env: dict[str, str] = {}
    readable: list[SandboxPath] = []
    writable: list[SandboxPath] = []
    """Files and folders that the sandbox opens to this runtime's scripts."""
    memory_mib: Annotated[int, Field(gt=0)] | None = None
    price_micros_per_second: Annotated[int, Field(ge=0, le=10**9)] = 10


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
