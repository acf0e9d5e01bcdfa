"""Small disks, each a tmpfs in a mount namespace of the test's own."""

import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def small_disks():
    """`mount` gives the words that run a command with that disk, and its path from here."""
    holders = []

    def mount(folder, size="250m"):
        folder.mkdir(mode=0o700, parents=True)
        user = ["--user", "--map-current-user", "--keep-caps"] if os.geteuid() else []
        script = f'mount -t tmpfs -o size={size},mode=700 none "$0" && echo && read never'
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = subprocess.Popen(
            ["unshare", *user, "--mount", "sh", "-c", script, folder], **pipes
        )
        holders.append(holder)
        assert holder.stdout.readline(), "could not mount a small disk"
        same_user = ["--user", "--preserve-credentials"] if user else []
        enter = ["nsenter", f"--target={holder.pid}", "--mount", *same_user]
        return enter, Path(f"/proc/{holder.pid}/root{folder}")

    try:
        yield mount
    finally:
        for holder in holders:
            holder.communicate()


@contextmanager
def full(disk):
    ballast = disk / "ballast"
    with suppress(OSError), ballast.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(2**16))
    try:
        yield
    finally:
        ballast.unlink()
