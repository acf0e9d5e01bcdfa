"""A DBOS queue of runs of a command: `dbos_queue.py DATABASE_URL COMMAND...`.

For each number on standard input it enqueues that many workflows of one step, waits for them all,
and prints a line.
"""

import subprocess
import sys
import time

from dbos import DBOS

url, *command = sys.argv[1:]


@DBOS.step()
def launch():
    subprocess.run(command, check=True)


@DBOS.workflow()
def run():
    launch()


DBOS(
    config={
        "name": "bench",
        "system_database_url": url,
        "sys_db_pool_size": 40,
        "log_level": "ERROR",
    }
)
DBOS.launch()
queue = DBOS.register_queue("runs", polling_interval_sec=0.05)
for line in sys.stdin:
    for _ in range(int(line)):
        queue.enqueue(run)
    while DBOS.list_workflows(status=["ENQUEUED", "PENDING"], limit=1):
        time.sleep(0.02)
    print("done", flush=True)
