"""Reads what a run wrote, tells its new items from the known ones, and stores both.

A large output is read by a process of its own, so that it holds up no tick and the worker's
memory stays flat: `python -m tickbook.runner.results`, with a Collection on standard input.
"""

import asyncio
import gc
import hashlib
import json
import os
import stat
import sys
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from tickbook.core import limits
from tickbook.core.incremental import Incremental
from tickbook.core.position import Held, Item, cutoff, newest_time, read_batch, stalled
from tickbook.core.runs import Tally
from tickbook.core.values import Value
from tickbook.runner.masking import mask
from tickbook.store import positions, run_files
from tickbook.store.database import Pool, create_pool, persistently, transaction

_SMALL_BYTES = 128 * limits.KIB
_SHORTEST_MASKED = 8
"""Shorter words of a connection, such as a database's name, are too likely to be data."""

_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class Collection(Value):
    database_url: str
    org_id: str
    schedule_id: str
    run_id: str
    output: Path
    secrets: list[str]
    ended_at: datetime
    spec: Incremental | None = None
    watermark: datetime | None = None
    items_file: Path | None = None
    """Where the new items go, as the deliver script's input."""


class Collected(Value):
    output_sha256: str | None = None
    tally: Tally = Tally()
    newest: datetime | None = None
    truncated: bool = False
    held_reason: str | None = None
    detail: str = ""


async def collect(pool: Pool, job: Collection) -> Collected:
    if not os.path.lexists(job.output) or job.output.lstat().st_size <= _SMALL_BYTES:
        return await _Collector(pool, job).collect()
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe
    )
    try:
        reply, _ = await process.communicate(job.model_dump_json().encode())
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        detail = f"reading it ended with status {process.returncode}; see the worker's log"
        return Collected(held_reason="unreadable_output", detail=detail)
    return Collected.model_validate_json(reply)


class _Collector:
    def __init__(self, pool: Pool, job: Collection) -> None:
        self.pool = pool
        self.job = job
        self.found: dict[str, Any] = {}
        self.secrets = [word for word in job.secrets if len(word) >= _SHORTEST_MASKED]
        self.leaks = False

    async def collect(self) -> Collected:
        try:
            output = await self._keep_output()
            if self.job.spec and self.job.watermark:
                await self._sift(self.job.spec, self.job.watermark, output)
        except Held as held:
            self.found |= {"held_reason": held.reason, "detail": held.detail}
        except OSError as error:
            self.found |= {"held_reason": "run_failed", "detail": f"the worker's disk: {error}"}
        return Collected(**self.found)

    async def _keep_output(self) -> object:
        raw = _read_plain_file(self.job.output)
        if not raw.strip():
            return None
        self.found["output_sha256"] = hashlib.sha256(raw).hexdigest()
        try:
            text = raw.decode("utf-8-sig")
            output = json.loads(text, parse_constant=_not_a_number)
            self.leaks = bool(self.secrets) and mask(text, self.secrets) != text
            shown = self._masked(output) if self.leaks else text.encode()
        except (ValueError, RecursionError) as error:
            raise Held("unreadable_output", f"the output file is not JSON: {error}") from None

        async def store() -> None:
            async with transaction(self.pool) as connection:
                await run_files.put_output(connection, self.job.org_id, self.job.run_id, shown)

        await persistently(store)
        return output

    async def _sift(self, spec: Incremental, watermark: datetime, output: object) -> None:
        job, batch = self.job, read_batch(spec, output)
        ids = [(positions.key_of(item.key), _to_json(item.id), item.time) for item in batch.items]
        keys = [key for key, _, _ in ids]
        known = await persistently(lambda: positions.known(self.pool, job.schedule_id, keys))
        new = [item for item, key in zip(batch.items, keys, strict=True) if key not in known]
        since = cutoff(spec, watermark)
        self.found["tally"] = tally = Tally(
            returned=batch.returned,
            new=len(new),
            suppressed=batch.returned - len(new),
            late=sum(item.time < since for item in new),
        )
        if stall := stalled(len(new), batch.truncated):
            raise stall
        if new:
            await self._check_room(len(new))
        sha256 = await self._keep_items(new, ids)
        self.found |= {
            "tally": tally.model_copy(update={"items_sha256": sha256}),
            "newest": newest_time(batch, job.ended_at),
            "truncated": batch.truncated,
        }

    async def _check_room(self, new: int) -> None:
        held = await persistently(lambda: positions.count(self.pool, self.job.schedule_id))
        if held + new > limits.REMEMBERED_IDS:
            raise Held(
                "too_many_ids",
                f"{new} new ids would pass the limit of {limits.REMEMBERED_IDS} remembered; "
                "lower seen_window_seconds, and set the position to clear the ids",
            )

    async def _keep_items(self, new: list[Item], ids: list[positions.StagedId]) -> str:
        job = self.job
        lines = [_to_json(item.body).encode() for item in new]
        delivered = b"[%b]" % b",".join(lines)
        if job.items_file:
            job.items_file.write_bytes(delivered)
        shown = [self._masked(item.body) for item in new] if self.leaks else lines

        async def store() -> None:
            async with transaction(self.pool) as connection:
                await run_files.put_items(connection, job.org_id, job.run_id, shown)
                await positions.stage(connection, job.org_id, job.run_id, ids)

        if ids:
            await persistently(store)
        return hashlib.sha256(delivered).hexdigest()

    def _masked(self, value: object) -> bytes:
        """The copy that people can read has no secrets, and is still JSON."""

        def hide(part: object) -> object:
            if isinstance(part, dict):
                return {hide(key): hide(inner) for key, inner in part.items()}
            if isinstance(part, list):
                return [hide(inner) for inner in part]
            return mask(part, self.secrets) if isinstance(part, str) else part

        return _to_json(hide(value)).encode()


def _read_plain_file(path: Path) -> bytes:
    """A link could lead to what the sandbox hides, and a pipe could block for ever."""
    try:
        status = path.lstat()
        if not stat.S_ISREG(status.st_mode):
            raise Held("unreadable_output", "the output is not a plain file")
        if status.st_size > limits.OUTPUT_BYTES:
            limit = limits.size_in_words(limits.OUTPUT_BYTES)
            raise Held("unreadable_output", f"the output is past the limit of {limit}")
        return path.read_bytes()  # No process of the run is left to swap it meanwhile.
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise Held("unreadable_output", f"cannot read the output: {error.strerror}") from None


def _not_a_number(word: str) -> NoReturn:
    raise ValueError(f"it holds {word}")


async def _main() -> None:
    gc.disable()  # Parsed JSON has no cycles, and looking for them doubles the time.
    job = Collection.model_validate_json(sys.stdin.buffer.read())
    pool = await create_pool(job.database_url, 1)
    print((await _Collector(pool, job).collect()).model_dump_json(), flush=True)
    await pool.close()


if __name__ == "__main__":
    os.nice(5)
    asyncio.run(_main())
