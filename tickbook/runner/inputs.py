"""Writes a run's input file. An incremental command's also holds its cutoff and the known ids."""

import json
from datetime import datetime
from pathlib import Path

from tickbook.core.incremental import Incremental
from tickbook.core.position import cutoff
from tickbook.core.runs import ProjectVersion
from tickbook.core.values import Value, iso
from tickbook.runner.spec import RunSpec
from tickbook.service import Service
from tickbook.store import positions, receipts
from tickbook.store.database import persistently, snapshot


class Reading(Value):
    """The schedule's position as a run read it."""

    spec: Incremental
    generation: int
    watermark: datetime
    late_before: datetime | None = None
    """0.1.3 noted none."""


class RunNotes(Value):
    """What the runner needs in order to interpret a run's output. The executor keeps them."""

    org_id: str
    is_command: bool
    reading: Reading | None
    project: ProjectVersion | None = None


async def write_input(service: Service, schedule_id: str, spec: RunSpec, path: Path) -> RunNotes:
    given, reading = spec.recipe.input, None
    if incremental := spec.incremental:
        reading = await persistently(
            lambda: _write_with_position(service, schedule_id, incremental, given, path)
        )
        reading = reading.model_copy(update={"late_before": spec.run.late_before})
    else:
        path.write_bytes(json.dumps(given).encode())
    return RunNotes(
        org_id=spec.org_id,
        is_command=spec.recipe.command is not None,
        reading=reading,
        project=spec.project.version if spec.project else None,
    )


async def _write_with_position(
    service: Service, schedule_id: str, spec: Incremental, given: dict[str, object], path: Path
) -> Reading:
    """There may be millions of ids, so they are streamed from the database into the file."""
    async with snapshot(service.pool) as connection:
        state = await receipts.load_state(connection, schedule_id)
        assert state and state.position
        watermark = state.position.watermark
        inputs = given | {spec.since_param: iso(cutoff(spec, watermark))}
        with path.open("wb") as file:
            file.write(json.dumps(inputs).encode().removesuffix(b"}"))
            if spec.seen_param:
                file.write(f", {json.dumps(spec.seen_param)}: [".encode())
                await positions.copy_ids(connection, service.vault, schedule_id, file)
                file.write(b"]")
            file.write(b"}")
    return Reading(spec=spec, generation=state.position.generation, watermark=watermark)
