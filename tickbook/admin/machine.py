"""The doctor's checks of this machine."""

import shlex
import shutil

from tickbook.admin.findings import Finding, fault, ok, warning
from tickbook.core.limits import MIB
from tickbook.executors.local.sandbox.policy import NoSandbox, Sandbox, is_required
from tickbook.home import Home
from tickbook.settings import Settings

_LOW_DISK_BYTES, _FULL_DISK_BYTES = 2048 * MIB, 200 * MIB


def check_disk(home: Home) -> Finding:
    nearest = next(path for path in (home.path, *home.path.parents) if path.exists())
    free = shutil.disk_usage(nearest).free
    message = f"{free / 2**30:.1f} GiB free at {nearest}"
    if free >= _LOW_DISK_BYTES:
        return ok("disk", message)
    remedy = "free some space; log_retention_days and item_retention_days bound what runs leave"
    return (fault if free < _FULL_DISK_BYTES else warning)("disk", message, remedy)


def check_file_modes(home: Home) -> Finding:
    secrets = [home.secret_key_file, home.owner_token_file, home.client_file, home.servers_file]
    # The settings may hold passwords, but a home that others cannot enter hides them anyway.
    exposed = [p for p in (home.path, *secrets) if p.exists() and p.stat().st_mode & 0o077]
    if not exposed:
        return ok("file modes", "only their owner can read the home and its secrets")
    paths = shlex.join(map(str, exposed))
    level = warning if exposed == [home.path] else fault
    return level("file modes", f"open to other users: {paths}", f"chmod go-rwx {paths}")


def check_sandbox(home: Home, settings: Settings) -> Finding:
    exposed = "scripts have the service's own rights"
    if settings.sandbox == "off":
        return warning("sandbox", f"switched off, so {exposed}", "set sandbox to auto")
    try:
        return ok("sandbox", f"Landlock ABI {Sandbox(home.path).abi} confines scripts")
    except NoSandbox as cause:
        if is_required(settings):
            remedy = "use a kernel with Landlock, or set sandbox to off if you trust every admin"
            return fault("sandbox", f"no worker can start here: {cause}", remedy)
        return warning("sandbox", f"{exposed}: {cause}", "run only scripts that you trust")
