"""Finding, starting and ending a folder's keeper. Every call here blocks."""

import fcntl
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

import tickbook
from tickbook.core.errors import TickbookError
from tickbook.executors.local.keeper.protocol import OLDER_VERSIONS, VERSION, encode

TIMEOUT_SECONDS = 30
_CRASH_LOG = "keeper.log"
_SOCKET_PATH_BYTES = 103  # on macOS; Linux allows 107


def try_lock(path: Path) -> FileIO | None:
    """A lock that lasts until the file is closed or its holder dies; None if it is taken."""
    file = path.open("ab", buffering=0)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def connect(folder: Path) -> socket.socket:
    """A connection to the folder's keeper, which is started if there is none."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for _ in _attempts(folder):
        if lock := try_lock(_file(folder, VERSION, "lock")):
            with lock:
                _start(folder, lock)
        if connection := dial(folder, VERSION):
            return connection
    raise AssertionError("the attempts end only by raising")


def dial(folder: Path, version: int) -> socket.socket | None:
    """A connection to the folder's keeper of this version, if one is running."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        with _address(_file(folder, version, "sock")) as address:
            connection.connect(address)
    except (ConnectionError, FileNotFoundError):
        connection.close()
        return None
    return connection


def end_keeper(folder: Path) -> None:
    """End every script and the keepers of all versions, and wait until they are gone."""
    for version in (VERSION, *OLDER_VERSIONS):
        if _file(folder, version, "lock").exists():
            _end(folder, version)


def _end(folder: Path, version: int) -> None:
    asked = False
    for _ in _attempts(folder):
        if lock := try_lock(_file(folder, version, "lock")):
            lock.close()
            return
        if not asked and (connection := dial(folder, version)):
            with connection, suppress(ConnectionError):
                connection.sendall(encode("end"))
                asked = True


def _file(folder: Path, version: int, ending: str) -> Path:
    return folder / (f"keeper.{ending}" if version == 1 else f"keeper-{version}.{ending}")


def _attempts(folder: Path) -> Iterator[None]:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        yield
        time.sleep(0.01)
    raise no_answer(folder)


def no_answer(folder: Path) -> TickbookError:
    return TickbookError(
        f"the keeper of the scripts in {folder} does not answer; see {folder / _CRASH_LOG}"
    )


def _start(folder: Path, lock: FileIO) -> None:
    """The daemon inherits the lock and a listening socket, so it can be dialled at once."""
    environment = {"PYTHONPATH": str(Path(tickbook.__file__).parents[1])}
    if "LD_LIBRARY_PATH" in os.environ:  # Some builds of Python need it to start.
        environment["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
    path = _file(folder, VERSION, "sock")
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, (folder / _CRASH_LOG).open("ab") as crash_log:
        with _address(path) as address:
            listener.bind(address)
        path.chmod(0o600)
        listener.listen()
        python = [
            sys.executable,
            "-P",
            "-X",
            "utf8",
            "-m",
            "tickbook.executors.local.keeper.daemon",
        ]
        failed = subprocess.call(
            [*python, str(listener.fileno()), str(lock.fileno()), str(folder)],
            pass_fds=[listener.fileno(), lock.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=crash_log,
            cwd="/",
            env=environment,
            start_new_session=True,
        )
    if failed:
        raise no_answer(folder)


@contextmanager
def _address(path: Path) -> Iterator[str]:
    """The socket's path, by way of a short link if it is too long to be an address."""
    if len(bytes(path)) <= _SOCKET_PATH_BYTES:
        yield str(path)
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        Path(short, "link").symlink_to(path.parent.absolute())
        yield str(Path(short, "link", path.name))
