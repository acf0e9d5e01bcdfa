"""Reads workflow histories as plain JSON, with no key, the way the Temporal UI does."""

import json


async def histories(client, schedule):
    """Of the schedule's workflow and those that it rolled over from, oldest first."""
    found, run_id = [], None
    while run_id != "":
        handle = client.get_workflow_handle(f"schedule/{schedule}", run_id=run_id)
        found.append(await handle.fetch_history())
        started = found[-1].events[0].workflow_execution_started_event_attributes
        run_id = started.continued_execution_run_id
    return found[::-1]


def signed_events_in(history):
    for event in history.events:
        details = event.marker_recorded_event_attributes.details
        if "result" in details:
            about = json.loads(details["data"].payloads[0].data)
            if about["activity_type"] == "sign_receipt":
                yield from json.loads(details["result"].payloads[0].data)["events"]


def signals_in(history):
    for event in history.events:
        if (signal := event.workflow_execution_signaled_event_attributes).signal_name:
            yield signal.signal_name, json.loads(signal.input.payloads[0].data)
