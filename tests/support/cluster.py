"""Further workers and API processes, each as if on a machine of its own."""

import signal
import subprocess
import sys
from pathlib import Path

from tickbook.executors.local.keeper import end_keeper
from tickbook.home import Home


def launch(module, home, env, log=None, wrapper=()):
    """Start "worker" or "api" in a home of its own."""
    home.create()
    return subprocess.Popen(
        [*wrapper, sys.executable, "-P", "-m", module],
        env=env | {"TICKBOOK_HOME": str(home.path)},
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
    )


class Worker:
    """It shares only the stack's two servers and its secret key."""

    def __init__(self, stack, folder, **env):
        self.home = Home(Path(folder).resolve())
        self.stack = stack
        self.env = stack.env | {
            "TICKBOOK_DATABASE_URL": stack.database_url,
            "TICKBOOK_SECRET_KEY": stack.home.secret_key_file.read_text().strip(),
            "TEMPORAL_ADDRESS": stack.temporal_address,
            **env,
        }
        self.start()

    def start(self):
        with self.stack.log_file.open("ab") as log:
            self.process = launch("worker", self.home, self.env, log, self.stack.wrapper)

    def lose_machine(self):
        self.process.kill()
        self.process.wait()
        end_keeper(self.home.runner)

    def close(self):
        self.process.send_signal(signal.SIGCONT)
        self.lose_machine()
