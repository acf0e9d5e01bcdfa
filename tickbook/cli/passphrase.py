"""Finds a backup's passphrase. It is never an argument, since other users can read those."""

import os
import sys
from getpass import getpass
from pathlib import Path

from tickbook.core.errors import Invalid

VARIABLE = "TICKBOOK_BACKUP_PASSPHRASE"


def read_passphrase(file: Path | None, *, is_new: bool) -> str:
    """From the file, else the variable, else a prompt. A new one is typed twice."""
    if file:
        passphrase = _from_file(file)
    elif os.environ.get(VARIABLE):
        passphrase = os.environ[VARIABLE]
    elif sys.stdin.isatty():
        passphrase = _from_prompt(is_new)
    else:
        remedy = f"set {VARIABLE}, or pass --passphrase-file"
        if is_new:
            raise Invalid(f"a backup is encrypted with a passphrase: {remedy}, or else --plain")
        raise Invalid(f"the backup is encrypted: {remedy}")
    # Editors and secret stores end a value with a line break, which nobody would type.
    passphrase = passphrase.rstrip("\r\n")
    if not passphrase.strip():
        raise Invalid("the passphrase is empty")
    if passphrase != passphrase.encode(errors="replace").decode():
        raise Invalid("the passphrase is not UTF-8 text")
    return passphrase


def _from_file(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise Invalid(f"cannot read {file}: {error.strerror}", field="--passphrase-file") from None


def _from_prompt(is_new: bool) -> str:
    try:
        passphrase = getpass("Passphrase: ")
        if is_new and getpass("The same again: ") != passphrase:
            raise Invalid("the two passphrases differ")
    except EOFError:
        return ""
    return passphrase
