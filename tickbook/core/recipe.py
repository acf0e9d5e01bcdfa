"""Everything that a run is made from, stored once and named by its digest."""

import json
from typing import Any

from tickbook.core.values import StrictValue

STORE_SCHEME = "store://"
S3_SCHEME = "s3://"
SCRIPT_ENDINGS = (".py", ".pyz", ".sh", ".jar")


class Script(StrictValue):
    uri: str
    args: list[str] = []
    main_class: str | None = None
    sha256: str | None = None

    @property
    def ending(self) -> str:
        return "." + self.uri.rpartition(".")[2].lower()

    @property
    def store_key(self) -> str | None:
        return self.uri.removeprefix(STORE_SCHEME) if self.uri.startswith(STORE_SCHEME) else None


class Recipe(StrictValue):
    script: Script | None = None
    command: str | None = None
    deliver: Script | None = None
    input: dict[str, Any] = {}
    runtime: str
    dependencies: list[str] = []
    workflow: str | None = None
    workflow_sha256: str | None = None
    """Makes any edit of the saved workflow a new recipe, even of a default that is overridden."""

    @property
    def scripts(self) -> list[Script]:
        return [script for script in (self.script, self.deliver) if script]

    def canonical(self) -> str:
        """Equal recipes give equal text, in this version and in any that adds a field."""
        return json.dumps(self.model_dump(exclude_defaults=True), sort_keys=True)
