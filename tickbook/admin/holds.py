"""The check by which `doctor` says that schedules are held after a restore, and why."""

from tickbook.admin.findings import Finding, fault, ok
from tickbook.core.amounts import counted
from tickbook.core.commands import RestoreCause
from tickbook.core.values import floor_second, iso
from tickbook.store import restoring
from tickbook.store.database import Sql

_RESUME = "check what their scripts did since then, and run `tickbook schedule resume` for each"
_CAUSES: dict[RestoreCause, tuple[str, str]] = {
    "backup": ("the database was restored to {}", _RESUME),
    "lost_commits": ("the database lost commits made after {}, as in a failover", _RESUME),
    "copied_home": ("this home is a copy of another, as of {}", f"stop the original, {_RESUME}"),
}


async def check_held(sql: Sql) -> Finding:
    hold = await restoring.last_hold(sql)
    if hold is None or not hold.schedules:
        return ok("held", "no schedule is held after a restore")
    cause, remedy = _CAUSES[hold.cause]
    because = cause.format(iso(floor_second(hold.backed_up_at)))
    return fault("held", f"{counted(hold.schedules, 'schedule')} held, because {because}", remedy)
