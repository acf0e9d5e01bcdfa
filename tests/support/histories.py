"""Reads workflow histories as plain JSON, with no key, the way the Temporal UI does."""

import json

from temporalio.client import Client

from tickbook.store.vault import Vault
from tickbook.temporal.client import data_converter


def converter_of(stack):
    return data_converter(Vault(stack.home.secret_key_file.read_text().strip()))


async def signing_client(stack):
    return await Client.connect(stack.temporal_address, data_converter=converter_of(stack))


async def histories(client, schedule):
    """Of the schedule's workflow and those that it rolled over from, oldest first."""
    found, run_id = [], None
    while run_id != "":
        handle = client.get_workflow_handle(f"schedule/{schedule}", run_id=run_id)
        found.append(await handle.fetch_history())
        started = found[-1].events[0].workflow_execution_started_event_attributes
        run_id = started.continued_execution_run_id
    return found[::-1]


def local_activities_in(history):
    """The name and the result of each."""
    for event in history.events:
        details = event.marker_recorded_event_attributes.details
        if "result" in details:
            about, result = (json.loads(details[k].payloads[0].data) for k in ("data", "result"))
            yield about["activity_type"], result


def signed_events_in(history):
    for name, result in local_activities_in(history):
        if name == "sign_receipt":
            yield from result["events"]


def signals_in(history):
    for event in history.events:
        if (signal := event.workflow_execution_signaled_event_attributes).signal_name:
            yield signal.signal_name, json.loads(signal.input.payloads[0].data)


def updates_in(history):
    for event in history.events:
        update = event.workflow_execution_update_accepted_event_attributes.accepted_request.input
        if update.name:
            yield update.name, json.loads(update.args.payloads[0].data)


def timed_out_workers_in(history):
    """Who took each workflow task that was never finished, and the seconds it was allowed."""
    for event in history.events:
        if (timeout := event.workflow_task_timed_out_event_attributes).started_event_id:
            started = history.events[timeout.started_event_id - 1]
            scheduled = history.events[timeout.scheduled_event_id - 1]
            allowed = scheduled.workflow_task_scheduled_event_attributes.start_to_close_timeout
            yield started.workflow_task_started_event_attributes.identity, allowed.seconds
