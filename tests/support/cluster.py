"""Further workers for a stack, each as if on a machine of its own."""

import signal
import subprocess
import sys
from pathlib import Path

from tickbook.home import Home
from tickbook.runner.keeper import end_keeper


class Worker:
    def __init__(self, stack, folder, **env):
        self.home = Home(Path(folder).resolve())
        self.home.create()
        self.stack = stack
        self.env = stack.env | {
            "TICKBOOK_HOME": str(self.home.path),
            "TICKBOOK_DATABASE_URL": stack.database_url,
            "TICKBOOK_SECRET_KEY": stack.home.secret_key_file.read_text().strip(),
            "TEMPORAL_ADDRESS": stack.temporal_address,
            **env,
        }
        self.start()

    def start(self):
        with self.stack.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "worker"], env=self.env, stdout=log, stderr=log
            )

    def lose_machine(self):
        self.process.kill()
        self.process.wait()
        end_keeper(self.home.runner)

    def close(self):
        self.process.send_signal(signal.SIGCONT)
        self.lose_machine()
