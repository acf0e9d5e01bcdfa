"""Everything that a run is made from, stored once and named by its digest."""

import json
import re
from typing import Any
from zoneinfo import ZoneInfo

from tickbook.core.values import StrictValue, Window, iso

STORE_SCHEME = "store://"
S3_SCHEME = "s3://"
SCRIPT_ENDINGS = (".py", ".pyz", ".sh", ".jar")
"""A script with any other ending needs a `#!` line or a launcher."""

_BOUND = re.compile(r"\$\{window_(start|end)(?::([^{}%]*%[^{}]*))?\}")


class Script(StrictValue):
    uri: str
    args: list[str] = []
    main_class: str | None = None
    sha256: str | None = None

    @property
    def ending(self) -> str:
        found = re.search(r"\.\w{1,20}$", self.uri)
        return found[0].lower() if found else ""

    @property
    def store_key(self) -> str | None:
        return self.uri.removeprefix(STORE_SCHEME) if self.uri.startswith(STORE_SCHEME) else None


class CommandLine(StrictValue):
    """A definition's `run`."""

    words: list[str]
    args: list[str] = []
    project: str | None = None
    timezone: str | None = None
    """Set only if a word formats a bound."""

    @classmethod
    def of(
        cls, words: list[str], args: list[str], project: str | None, timezone: str
    ) -> "CommandLine":
        formats = any(found[2] for word in words for found in _BOUND.finditer(word))
        return cls(words=words, args=args, project=project, timezone=timezone if formats else None)

    @property
    def needs_window(self) -> bool:
        return any(map(_BOUND.search, self.words))

    def argv(self, window: Window | None) -> list[str]:
        def bound(found: re.Match[str]) -> str:
            assert window
            moment = window.start if found[1] == "start" else window.end
            if found[2] is None:
                return iso(moment)
            # The C library would work out %s in the machine's zone, so it is filled in here.
            seconds = str(int(moment.timestamp()))
            form = re.sub("%.", lambda code: seconds if code[0] == "%s" else code[0], found[2])
            return moment.astimezone(ZoneInfo(self.timezone or "UTC")).strftime(form)

        return [*(_BOUND.sub(bound, word) for word in self.words), *self.args]


class Recipe(StrictValue):
    """It has one of `script`, `run` and `command`."""

    script: Script | None = None
    run: CommandLine | None = None
    command: str | None = None
    deliver: Script | CommandLine | None = None
    input: dict[str, Any] = {}
    runtime: str
    image: str | None = None
    dependencies: list[str] = []
    workflow: str | None = None
    workflow_sha256: str | None = None
    """Makes any edit of the saved workflow a new recipe, even of a default that is overridden."""

    @property
    def scripts(self) -> list[Script]:
        return [step for step in (self.script, self.deliver) if isinstance(step, Script)]

    @property
    def command_line(self) -> CommandLine | None:
        """There is at most one, since only a module's command has a deliver step."""
        return self.deliver if isinstance(self.deliver, CommandLine) else self.run

    @property
    def project(self) -> str | None:
        return self.command_line.project if self.command_line else None

    @property
    def label(self) -> str:
        """What receipts call it. They leave out a command line's arguments, as they do `args`."""
        if self.run:
            return f"run:{self.run.words[0][:200]}"
        return self.script.uri if self.script else f"command:{self.command}"

    def canonical(self) -> str:
        """Equal recipes give equal text, in this version and in any that adds a field."""
        return json.dumps(self.model_dump(exclude_defaults=True), sort_keys=True)
