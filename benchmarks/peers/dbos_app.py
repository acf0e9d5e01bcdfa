"""DBOS schedules that start a command: `dbos_app.py DATABASE_URL COUNT CRON COMMAND...`.

It has its own environment. The queue's polling interval and the pool's size are the settings that
its documentation gives for latency and for throughput.
"""

import subprocess
import sys

from dbos import DBOS

url, count, cron, *command = sys.argv[1:]


@DBOS.step()
def launch():
    subprocess.run(command, check=True)


@DBOS.workflow()
def tick(scheduled_at, context):
    launch()


DBOS(
    config={
        "name": "bench",
        "system_database_url": url,
        "sys_db_pool_size": 40,
        "scheduler_polling_interval_sec": 1,
        "log_level": "ERROR",
    }
)
DBOS.launch()
DBOS.register_queue("ticks", polling_interval_sec=0.05)
shared = {"workflow_fn": tick, "schedule": cron, "context": None, "queue_name": "ticks"}
DBOS.apply_schedules([{"schedule_name": f"s{n}", **shared} for n in range(int(count))])
sys.stdin.read()
