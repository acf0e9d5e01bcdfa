"""What the DBOS contenders share. They run in an environment of their own.

The queue's polling interval and the pool's size are the settings that DBOS's documentation gives
for latency and for throughput.
"""

import subprocess

from dbos import DBOS

QUEUE = "runs"


@DBOS.step()
def launch(command):
    subprocess.run(command, check=True)


def start(url, **config):
    """Returns the queue."""
    usual = {"name": "bench", "sys_db_pool_size": 40, "log_level": "ERROR"}
    DBOS(config={"system_database_url": url, **usual, **config})
    DBOS.launch()
    return DBOS.register_queue(QUEUE, polling_interval_sec=0.05)
