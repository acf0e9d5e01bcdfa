"""DBOS schedules that start a command: `dbos_app.py DATABASE_URL COUNT CRON COMMAND...`."""

import sys

from dbos import DBOS
from dbos_setup import QUEUE, launch, start

url, count, cron, *command = sys.argv[1:]


@DBOS.workflow()
def tick(scheduled_at, context):
    launch(command)


start(url, scheduler_polling_interval_sec=1)
shared = {"workflow_fn": tick, "schedule": cron, "context": None, "queue_name": QUEUE}
DBOS.apply_schedules([{"schedule_name": f"s{n}", **shared} for n in range(int(count))])
sys.stdin.read()
