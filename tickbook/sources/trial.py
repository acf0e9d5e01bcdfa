"""Runs a module's command with no server, to show its author what a schedule would do."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from tickbook.core.errors import Invalid, NotFound
from tickbook.core.incremental import Incremental
from tickbook.core.limits import KIB, OUTPUT_BYTES, size_in_words
from tickbook.core.position import (
    Held,
    Item,
    advance,
    cutoff,
    first_watermark,
    newest_time,
    read_batch,
    stalled,
)
from tickbook.core.quoting import brief
from tickbook.core.values import floor_second, iso
from tickbook.executors.local.folders import Box
from tickbook.executors.local.inherited import inherited_environment
from tickbook.runner import handler_host
from tickbook.sources import modules
from tickbook.sources.manifest import ModuleCommand, check_input

_LOG_TAIL_BYTES = 64 * KIB


@dataclass
class TrialRun:
    """What one run did. For a command that is not incremental, only the first five are set."""

    log: str = ""
    output: Any = None
    failed: bool = False
    held_reason: str | None = None
    detail: str = ""
    injected: dict[str, Any] = field(default_factory=dict)
    returned: int = 0
    delivered: list[dict[str, Any]] = field(default_factory=list)
    suppressed: int = 0
    late: int = 0
    watermark_before: datetime | None = None
    watermark_after: datetime | None = None


@dataclass
class TrialPosition:
    incremental: Incremental
    watermark: datetime
    seen: dict[str, Item] = field(default_factory=dict)

    def open(self, run: TrialRun) -> None:
        run.watermark_before = run.watermark_after = self.watermark
        run.injected[self.incremental.since_param] = iso(cutoff(self.incremental, self.watermark))
        if self.incremental.seen_param:
            run.injected[self.incremental.seen_param] = [item.id for item in self.seen.values()]

    def commit(self, run: TrialRun, started_at: datetime, ended_at: datetime) -> None:
        batch = read_batch(self.incremental, run.output)
        new = [item for item in batch.items if item.key not in self.seen]
        run.returned, run.suppressed = batch.returned, batch.returned - len(new)
        if held := stalled(len(new), batch.truncated):
            raise held
        since = cutoff(self.incremental, self.watermark)
        run.delivered = [dict(item.body) for item in new]
        run.late = sum(item.time < since for item in new)
        self.seen |= {item.key: item for item in new}
        if batch.truncated:
            run.held_reason, run.detail = "truncated", "the handler says that it has more"
        else:
            self.watermark = advance(self.watermark, newest_time(batch, ended_at), started_at)
            run.watermark_after = self.watermark


def try_command(
    folder: Path,
    command_id: str,
    input: dict[str, Any] | None = None,
    *,
    timezone: str = "UTC",
    watermark: datetime | None = None,
    connections: dict[str, Any] | None = None,
    python: str = sys.executable,
    runs: int = 2,
    timeout_seconds: float = 600,
) -> list[TrialRun]:
    """The position lives in memory, and starts at `watermark` or the command's `initial`.

    The module is packed and unpacked first, so that a file that install leaves out is missed here.
    """
    archive = modules.pack(folder)
    commands = {command.id: command for command in modules.inspect(archive).commands}
    if (command := commands.get(command_id)) is None:
        raise NotFound(f"the module has no command {brief(command_id)}; try {', '.join(commands)}")
    check_input(command, input)
    position = None
    if incremental := command.incremental:
        watermark = watermark or first_watermark(incremental, datetime.now(UTC), timezone)
        position = TrialPosition(incremental, watermark)
    if command.schedulable and command.schedulable.max_runtime_minutes:
        timeout_seconds = min(timeout_seconds, command.schedulable.max_runtime_minutes * 60)

    with TemporaryDirectory(prefix="tickbook-try-") as scratch:
        root = Path(scratch)
        (root / "module.zip").write_bytes(archive)
        modules.unpack(root / "module.zip", root / "module")
        handler = _Handler(root, command, connections or {}, python, timeout_seconds)
        return [_try_once(handler, input or {}, position) for _ in range(runs)]


@dataclass
class _Handler:
    root: Path
    command: ModuleCommand
    connections: dict[str, Any]
    python: str
    timeout_seconds: float

    def call(self, input: dict[str, Any], run: TrialRun) -> None:
        """Fills in the run's log and output, or raises `Held`."""
        box = Box(self.root / str(uuid4()))
        box.work.mkdir(parents=True)
        box.input.write_text(json.dumps(input))
        box.connections.write_text(json.dumps(self.connections))
        status = self._exit_status(box)
        with (box.path / "log").open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            run.log = log.read().decode(errors="replace")
        last_line = run.log.strip().rpartition("\n")[2]
        if status is None:
            raise Held("run_failed", f"the handler was stopped after {self.timeout_seconds:g} s")
        if status == handler_host.UNREADABLE_OUTPUT:
            raise Held("unreadable_output", last_line)
        if status != 0:
            raise Held("run_failed", last_line or f"the handler exited with status {status}")
        if not box.output.exists():
            raise Held("unreadable_output", "the handler exited without returning")
        if box.output.stat().st_size > OUTPUT_BYTES:
            raise Held("unreadable_output", f"over the limit of {size_in_words(OUTPUT_BYTES)}")
        run.output = json.loads(box.output.read_bytes())

    def _exit_status(self, box: Box) -> int | None:
        host = [handler_host.__file__, str(self.root / "module"), self.command.function]
        with (box.path / "log").open("wb") as log:
            try:
                process = subprocess.Popen(
                    [self.python, "-u", *host],
                    cwd=box.work,
                    env=_variables(box),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as error:
                raise Invalid(f"cannot start {self.python}: {error.strerror}") from None
        try:
            return process.wait(self.timeout_seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _variables(box: Box) -> dict[str, str]:
    end = floor_second(datetime.now(UTC))
    window = {"WBC_WINDOW_START": iso(end - timedelta(hours=1)), "WBC_WINDOW_END": iso(end)}
    return inherited_environment() | window | box.variables() | {"WBC_TASK_RUN_ID": box.path.name}


def _try_once(handler: _Handler, input: dict[str, Any], position: TrialPosition | None) -> TrialRun:
    run, started_at = TrialRun(), datetime.now(UTC)
    try:
        if position:
            position.open(run)
        handler.call(input | run.injected, run)
        if position:
            position.commit(run, started_at, datetime.now(UTC))
    except Held as held:
        run.failed, run.held_reason, run.detail = True, held.reason, held.detail
    return run
