"""What the settings ask of `up`, read by a child so that pydantic stays out of the supervisor."""

import json
import os
import subprocess
import sys
from dataclasses import asdict, dataclass

from tickbook.core.errors import Invalid, TickbookError
from tickbook.home import Home


@dataclass(frozen=True)
class StackConfig:
    host: str
    port: int
    embed_postgres: bool
    temporal_address: str | None
    """An existing server's. With none, Temporal is embedded."""
    temporal_ui: str | None


def read_config(home: Home, port: int | None) -> StackConfig:
    env = os.environ | {"TICKBOOK_HOME": str(home.path)}
    if port is not None:
        env["TICKBOOK_PORT"] = str(port)
    reader = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        env=env,
        capture_output=True,
        text=True,
        start_new_session=True,
        check=False,
    )
    if reader.returncode != 0:
        raise Invalid(reader.stderr.strip())
    return StackConfig(**json.loads(reader.stdout))


def _from_settings() -> StackConfig:
    from tickbook.settings import load_settings

    settings = load_settings(Home.locate())
    return StackConfig(
        host=settings.host,
        port=settings.port,
        embed_postgres=settings.database_url is None,
        temporal_address=settings.temporal_address or os.environ.get("TEMPORAL_ADDRESS"),
        temporal_ui=settings.temporal_ui,
    )


if __name__ == "__main__":
    try:
        print(json.dumps(asdict(_from_settings())))
    except TickbookError as error:
        sys.exit(str(error))
