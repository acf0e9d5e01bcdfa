"""A DBOS queue of runs of a command: `dbos_queue.py DATABASE_URL COMMAND...`.

For each number on standard input it enqueues that many workflows of one step, waits for them all,
and prints a line.
"""

import sys
import time

from dbos import DBOS
from dbos_setup import launch, start

url, *command = sys.argv[1:]


@DBOS.workflow()
def run():
    launch(command)


queue = start(url)
for line in sys.stdin:
    for _ in range(int(line)):
        queue.enqueue(run)
    while DBOS.list_workflows(status=["ENQUEUED", "PENDING"], limit=1):
        time.sleep(0.02)
    print("done", flush=True)
