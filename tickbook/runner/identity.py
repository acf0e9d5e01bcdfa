"""The id under which a worker's home holds runs."""

from pathlib import Path

from tickbook.home import write_private
from tickbook.store.ids import new_id


def runner_id_of(folder: Path) -> str:
    """A copy of the folder gets its own, or each worker would take the other's runs for lost."""
    id_file, inode_file, inode = folder / "id", folder / "id.inode", str(folder.stat().st_ino)
    noted = inode_file.read_text() if inode_file.exists() else None
    if not (id_file.exists() and id_file.read_text()) or noted not in (None, inode):
        write_private(id_file, new_id("runner"))
    if noted != inode:
        write_private(inode_file, inode)
    return id_file.read_text()
