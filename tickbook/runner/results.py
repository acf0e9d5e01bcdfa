"""Reads what a run wrote, tells its new items from the known ones, and stores both.

A large output is read by a process of its own, so that it holds up no tick and the worker's
memory stays flat: `python -m tickbook.runner.results`, with an OutputRequest on standard input.
"""

import asyncio
import codecs
import gc
import hashlib
import json
import os
import stat
import sys
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, cast

from pydantic import Field

from tickbook.core import limits
from tickbook.core.incremental import Incremental
from tickbook.core.position import Held, Item, cutoff, newest_time, read_batch, stalled
from tickbook.core.quoting import brief
from tickbook.core.runs import Tally
from tickbook.core.spans import around
from tickbook.core.values import Value
from tickbook.runner import json_text
from tickbook.runner.handler_host import UNREADABLE_KEY
from tickbook.runner.json_text import JsonArray, JsonObject, mask_json
from tickbook.runner.masking import Masker
from tickbook.store import positions, run_files
from tickbook.store.database import Pool, create_pool, persistently, transaction
from tickbook.store.vault import Vault

_SMALL_BYTES = 128 * limits.KIB
_IDS_PER_LOOKUP = 50_000
_QUOTED_CHARACTERS = 120


class OutputRequest(Value):
    database_url: str = Field(repr=False)
    secret_key: str = Field(repr=False)
    org_id: str
    schedule_id: str
    run_id: str
    output: Path
    secrets: list[str] = Field(repr=False)
    ended_at: datetime
    spec: Incremental | None = None
    """With the watermark, if items are to be read from the output."""
    watermark: datetime | None = None
    late_before: datetime | None = None
    items_file: Path | None = None
    """Where the new items go, as the deliver script's input."""


class OutputSummary(Value):
    output_sha256: str | None = None
    tally: Tally = Tally()
    newest: datetime | None = None
    truncated: bool = False
    held_reason: str | None = None
    detail: str = ""


async def store_output(pool: Pool, request: OutputRequest) -> OutputSummary:
    if not os.path.lexists(request.output) or request.output.lstat().st_size <= _SMALL_BYTES:
        return await _OutputReader(pool, request).run()
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe
    )
    try:
        reply, _ = await process.communicate(request.model_dump_json().encode())
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        detail = f"reading it ended with status {process.returncode}; see the worker's log"
        return OutputSummary(held_reason="unreadable_output", detail=detail)
    return OutputSummary.model_validate_json(reply)


def handler_complaint(output: Path) -> str | None:
    """Why a handler's result could not be written, which its host leaves in place of the output."""
    try:
        return str(json.loads(_read_plain_file(output, _SMALL_BYTES))[UNREADABLE_KEY])
    except (Held, ValueError, LookupError, TypeError, RecursionError):
        return None


class _OutputReader:
    def __init__(self, pool: Pool, request: OutputRequest) -> None:
        self.pool = pool
        self.request = request
        self.masker = Masker(request.secrets)
        self.summary: dict[str, Any] = {}
        self.holds_secrets = False

    async def run(self) -> OutputSummary:
        request = self.request
        try:
            data = _read_plain_file(request.output, limits.OUTPUT_BYTES)
            is_blank = not data or data.isspace()
            if not is_blank:
                self.summary["output_sha256"] = hashlib.sha256(data).hexdigest()
                data = data.removeprefix(codecs.BOM_UTF8)
                await self._store_output(data)
            if request.spec and request.watermark:
                await self._read_items(
                    request.spec, request.watermark, b"null" if is_blank else data
                )
        except Held as held:
            self.summary |= {"held_reason": held.reason, "detail": held.detail}
        except OSError as error:
            self.summary |= {"held_reason": "run_failed", "detail": f"the worker's disk: {error}"}
        return OutputSummary(**self.summary)

    async def _store_output(self, data: bytes) -> None:
        """An output that is not JSON is kept too, since it shows what went wrong."""
        request, fault = self.request, None
        try:
            json_text.check(data)
        except ValueError as error:
            fault = str(error)
        masked = mask_json(data, self.masker) if fault is None else self._mask_broken(data)
        self.holds_secrets = masked != data

        async def store() -> None:
            async with transaction(self.pool) as connection:
                await run_files.put_output(
                    connection, self._vault(), request.org_id, request.run_id, data, masked
                )

        await persistently(store)
        if fault:
            raise Held("unreadable_output", f"the output file {fault}")

    def _mask_broken(self, data: bytes) -> bytes:
        """As a log is masked, a part at a time, so that many matches take little memory."""
        masker, size = Masker(self.request.secrets), limits.MIB
        parts = [masker.feed(data[at : at + size]) for at in range(0, len(data), size)]
        return b"".join([*parts, masker.feed(b"", final=True)])

    async def _read_items(self, spec: Incremental, watermark: datetime, data: bytes) -> None:
        try:
            batch = read_batch(spec, json_text.read(data), self._quote)
        except ValueError as error:  # Python refuses to parse a number of thousands of digits.
            raise Held("unreadable_output", f"the output cannot be read: {error}") from None
        new, since = await self._unknown(batch.items), cutoff(spec, watermark)
        late = (item.time for item in new if item.time < (self.request.late_before or since))
        self.summary["tally"] = tally = Tally(
            returned=batch.returned,
            new=len(new),
            suppressed=batch.returned - len(new),
            late=sum(item.time < since for item in new),
            late_windows=around(late, limits.LATE_WINDOWS),
        )
        if stall := stalled(len(new), batch.truncated):
            raise stall
        if new:
            await self._check_room(len(new))
        sha256 = await self._store_items(new, batch.items)
        self.summary |= {
            "tally": tally.model_copy(update={"items_sha256": sha256}),
            "newest": newest_time(batch, self.request.ended_at),
            "truncated": batch.truncated,
        }

    async def _unknown(self, items: list[Item]) -> list[Item]:
        new = []
        for start in range(0, len(items), _IDS_PER_LOOKUP):
            part = items[start : start + _IDS_PER_LOOKUP]
            new += await persistently(
                partial(positions.unknown, self.pool, self.request.schedule_id, part)
            )
        return new

    async def _check_room(self, new: int) -> None:
        held = await persistently(lambda: positions.count(self.pool, self.request.schedule_id))
        if held + new > limits.REMEMBERED_IDS:
            raise Held(
                "too_many_ids",
                f"{new} new ids would pass the limit of {limits.REMEMBERED_IDS} remembered; "
                "lower seen_window_seconds, and set the position to clear the ids",
            )

    async def _store_items(self, new: list[Item], returned: list[Item]) -> str:
        """Returns the digest of the deliver script's input."""
        request, vault = self.request, self._vault()
        # In JSON a line break can only be white space, so an item loses nothing with it.
        lines = [cast(JsonObject, item.body).text.replace(b"\n", b"") for item in new]
        sha256 = _write_array(lines, request.items_file)
        masked = [mask_json(line, self.masker) for line in lines] if self.holds_secrets else lines

        def stored_id(item: Item) -> str:
            text = json.dumps(item.id)
            is_secret = (
                self.holds_secrets and mask_json(text.encode(), self.masker) != text.encode()
            )
            return positions.encrypt_id(vault, request.schedule_id, text) if is_secret else text

        async def store() -> None:
            org_id, run_id = request.org_id, request.run_id
            async with transaction(self.pool) as connection:
                await run_files.put_items(connection, vault, org_id, run_id, lines, masked)
                await positions.stage(connection, org_id, run_id, returned, stored_id)

        if returned:
            positions.sort_for_staging(returned)
            await persistently(store)
        return sha256

    def _quote(self, value: object) -> str:
        """For a reason, which everyone reads. A secret that was cut short could not be masked."""
        if isinstance(value, JsonObject | JsonArray):
            return mask_json(value.text, self.masker)[:_QUOTED_CHARACTERS].decode(errors="replace")
        return brief(self.masker.mask_text(value) if isinstance(value, str) else value)

    def _vault(self) -> Vault:
        return Vault(self.request.secret_key)


def _write_array(lines: list[bytes], file: Path | None) -> str:
    """Write the lines as a JSON array, if there is a file for it. Returns the array's digest."""
    digest = hashlib.sha256()
    with (file or Path(os.devnull)).open("wb") as target:
        elements = (b"," + line if index else line for index, line in enumerate(lines))
        for piece in chain([b"["], elements, [b"]"]):
            digest.update(piece)
            target.write(piece)
    return digest.hexdigest()


def _read_plain_file(path: Path, most_bytes: int) -> bytes:
    """A link could lead to what the sandbox hides, and a pipe could block for ever."""
    try:
        if not stat.S_ISREG(path.lstat().st_mode):
            raise Held("unreadable_output", "the output is not a plain file")
        # A process of an interrupted run may still be there to swap the file.
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > most_bytes:
                limit = limits.size_in_words(most_bytes)
                raise Held("unreadable_output", f"the output is past the limit of {limit}")
            return file.read(size)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise Held("unreadable_output", f"cannot read the output: {error.strerror}") from None


async def _main() -> None:
    gc.disable()  # The items have no cycles, and looking for them doubles the time.
    request = OutputRequest.model_validate_json(sys.stdin.buffer.read())
    pool = await create_pool(request.database_url, 1)
    print((await _OutputReader(pool, request).run()).model_dump_json(), flush=True)
    await pool.close()


if __name__ == "__main__":
    os.nice(5)
    asyncio.run(_main())
