"""A worker: runs schedules' workflows, and executes the runs of its region.

SIGTERM and SIGINT stop it and leave its scripts running, for the next worker on the same home to
adopt. SIGUSR1 ends the scripts first. Remote runs go on in either case.
"""

import asyncio
import signal
from datetime import timedelta

import structlog
from temporalio.client import Client
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from activities.compute import ComputeActivities
from activities.journal import JournalActivities
from activities.notices import NoticeActivities
from tickbook.executors.local.disk import make_room
from tickbook.executors.local.executor import LocalExecutor
from tickbook.executors.remote.executor import RemoteExecutor
from tickbook.executors.routing import Routing
from tickbook.home import Home
from tickbook.maintenance.chores import do_chores
from tickbook.maintenance.garbage import collect_garbage_seldom
from tickbook.maintenance.wakeups import Wakeups
from tickbook.runner.announcing import Announcer
from tickbook.runner.runner import Runner
from tickbook.service import Service, open_service, run_service
from tickbook.settings import Settings
from tickbook.temporal import messages
from tickbook.temporal.namespace import register_attributes, wait_for_temporal
from tickbook.temporal.signals import Signals
from workflows.notices import NoticeWorkflow
from workflows.schedule import ScheduleWorkflow

CACHED_WORKFLOWS = 2000
DATABASE_CONNECTIONS = 12
CONCURRENT_ACTIVITIES = 1000
"""High, because a fetch from a bucket that hangs occupies one for a second."""

log = structlog.get_logger()


async def work(home: Home, settings: Settings) -> None:
    make_room(home)
    async with open_service(home, settings, DATABASE_CONNECTIONS) as service:
        client = await wait_for_temporal(service)
        signals = Signals(client)
        announcer = Announcer(signals, service.pool)
        local = await LocalExecutor.open(home, settings)
        runner = await Runner.start(
            service, announcer, lambda runner_id: Routing(local, RemoteExecutor(service, runner_id))
        )
        wakeups = Wakeups(service.pool, announcer)
        searchable_from = await register_attributes(client)
        journal = JournalActivities(service, wakeups, announcer, runner, searchable_from)
        workers = _workers(service, client, runner, journal)
        stop = _first_of(signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)
        polling = [asyncio.create_task(worker.run()) for worker in workers]
        chores = asyncio.create_task(do_chores(service, client, signals, runner, wakeups))
        collect_garbage_seldom()
        log.info("worker started", region=settings.region)

        done, _ = await asyncio.wait([stop, chores, *polling], return_when="FIRST_COMPLETED")
        if stop.done() and stop.result() == signal.SIGUSR1:
            await runner.interrupt_runs()
        chores.cancel()
        shutting_down = [asyncio.create_task(worker.shutdown()) for worker in workers]
        await runner.leave()
        await asyncio.wait(shutting_down, timeout=3)
        for task in done:
            task.result()


def _workers(
    service: Service, client: Client, runner: Runner, journal: JournalActivities
) -> list[Worker]:
    compute = ComputeActivities(runner)
    queue = messages.region_queue(service.settings.region)
    workers = [
        Worker(
            client,
            task_queue=messages.SCHEDULE_QUEUE,
            workflows=[ScheduleWorkflow],
            activities=[
                *(journal.load_schedule, journal.read_facts),
                *(journal.sign_receipt, journal.confirm_receipt, journal.withdraw_runs),
                *(compute.fetch_script, compute.submit_compute),
            ],
            max_concurrent_activities=CONCURRENT_ACTIVITIES,
            no_remote_activities=queue != messages.SCHEDULE_QUEUE,
            # The import contracts and the replay tests keep workflows deterministic, for free.
            workflow_runner=UnsandboxedWorkflowRunner(),
            # A workflow that cannot go on fails instead of wedging, and restarts from its receipts.
            workflow_failure_exception_types=[Exception],
            # Runs workflows on the event loop. They only call the core, which never waits. A thread
            # would cost a switch a step, and a backlog before it would be taken for a deadlock.
            debug_mode=True,
            max_cached_workflows=CACHED_WORKFLOWS,
            # A short backlog waits here. Left on the sticky queue, it would time out into replays.
            max_concurrent_workflow_tasks=128,
            # After a restart every task comes by the shared queue, which has one poller by default.
            workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(16),
            nonsticky_to_sticky_poll_ratio=0.5,
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=3),
        )
    ]
    if queue != messages.SCHEDULE_QUEUE:
        activities = [compute.fetch_script, compute.submit_compute]
        workers.append(
            Worker(
                client,
                task_queue=queue,
                activities=activities,
                max_concurrent_activities=CONCURRENT_ACTIVITIES,
            )
        )
    sending = NoticeActivities(service)
    # A mail server limits its connections. Channels are many, and one that hangs takes a place.
    at_once = {messages.CHANNEL_QUEUE: 200, messages.MAIL_QUEUE: 4}
    if not service.settings.smtp_url:
        del at_once[messages.MAIL_QUEUE]
    for task_queue, most in at_once.items():
        workers.append(
            Worker(
                client,
                task_queue=task_queue,
                workflows=[NoticeWorkflow],
                activities=[sending.send_notice],
                workflow_runner=UnsandboxedWorkflowRunner(),
                max_cached_workflows=0,
                max_concurrent_activities=most,
            )
        )
    return workers


def _first_of(*signals: signal.Signals) -> asyncio.Task[signal.Signals]:
    received: asyncio.Queue[signal.Signals] = asyncio.Queue()
    for number in signals:
        asyncio.get_running_loop().add_signal_handler(number, received.put_nowait, number)
    return asyncio.create_task(received.get())


if __name__ == "__main__":
    run_service(work)
