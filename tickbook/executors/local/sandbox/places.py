"""The paths that scripts may read but not change, or may not even read, on this machine."""

import os
import pwd
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs
from uv import find_uv_bin

import tickbook
from tickbook.executors.local.sandbox.access import CONNECT, HIDDEN, READ, WRITE

_SYSTEM = {
    READ: """/bin /boot /efi /etc /gnu /lib /lib32 /lib64 /libx32 /nix /opt /proc /run /sbin /snap
        /sys /usr /var/cache /var/lib /var/spool""",
    # Root could read any file from a disk's device, and the service's memory from swap.
    HIDDEN: "/dev /swapfile /swap.img /run/credentials /run/secrets /run/user",
    # The sockets of databases, of name lookups and of the system log.
    CONNECT: """/run/postgresql /run/mysqld /run/redis /var/lib/mysql/mysql.sock /run/nscd
        /run/systemd/resolve /run/systemd/userdb /run/systemd/journal /var/lib/sss/pipes""",
    WRITE: """/ /run/lock /run/media /dev/null /dev/zero /dev/full /dev/random /dev/urandom
        /dev/tty /dev/ptmx /dev/pts /dev/shm /dev/mqueue""",
}
_GPU_DEVICES = ("nvidia*", "dri", "kfd")

_BESIDE_PROGRAMS = ("lib", "lib64", "libexec", "include", "conf")
_BESIDE_SHIMS = ("bin", "libexec", "plugins", "pyenv.d", "version", "versions", "installs")
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "UV_CACHE_DIR", "UV_PYTHON_INSTALL_DIR", "PIP_CACHE_DIR")
_CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"),
)


def system() -> dict[Path, int]:
    levels = {Path(path): level for level, paths in _SYSTEM.items() for path in paths.split()}
    levels |= {path: WRITE for name in _GPU_DEVICES for path in Path("/dev").glob(name)}
    return {path.resolve(): level for path, level in levels.items()}


def user_homes() -> set[Path]:
    """Most programs go by `HOME`, but some, such as ssh, by the user's account."""
    homes = [os.environ.get("HOME", "")]
    with suppress(KeyError):
        homes.append(pwd.getpwuid(os.geteuid()).pw_dir)
    return set(_existing(homes))


def dotfiles_elsewhere(homes: Iterable[Path]) -> Iterator[Path]:
    """The files and folders that stand in for hidden ones of the user's home."""
    links = [path for home in homes for path in home.glob(".*") if os.path.islink(path)]
    moved = _existing([*links, os.environ.get("XDG_CONFIG_HOME", "")])
    return (path for path in moved if path.is_file() or path.is_dir())


def caches() -> Iterator[Path]:
    yield platformdirs.user_cache_path("tickbook").resolve()
    yield from _existing(os.environ.get(name, "") for name in _CACHE_VARIABLES)


def installation() -> Iterator[Path]:
    """Every folder that the service's Python loads code from."""
    source = Path(tickbook.__file__).parents[1]
    return _existing([sys.prefix, sys.base_prefix, source, *sys.path])


def needed_by_scripts() -> Iterator[Path]:
    yield from _existing(os.environ.get(name, "") for name in _CERTIFICATE_VARIABLES)
    own = [sys.executable, os.path.realpath(sys.executable), find_uv_bin()]
    yield from programs([*os.get_exec_path(), *map(os.path.dirname, own)])


def programs(folders: Iterable[str]) -> Iterator[Path]:
    """These folders of programs, those that they link to, and the libraries beside each.

    The whole parent folder would be too much: ~/.cargo, for one, also holds credentials.
    """
    found = list(dict.fromkeys(_existing(folders)))
    for folder in found:
        yield folder
        if folder.is_relative_to("/usr"):
            continue  # It holds thousands of links, all to places that can be read already.
        if os.path.exists(folder.parent / "pyvenv.cfg"):
            yield folder.parent
        beside = {"bin": _BESIDE_PROGRAMS, "shims": _BESIDE_SHIMS}.get(folder.name, ())
        yield from _existing(folder.parent / name for name in beside)
        for target in _existing(path for path in folder.glob("*") if os.path.islink(path)):
            if target.parent.name != "bin":
                yield target
            elif target.parent not in found:
                found.append(target.parent)


def _existing(paths: Iterable[str | Path]) -> Iterator[Path]:
    return (Path(path).resolve() for path in paths if os.path.isabs(path) and os.path.exists(path))
