"""`perdure send` and `cancel`."""

from __future__ import annotations

import argparse
from typing import Any

from .._runs.records import Status
from . import exits, views
from .arguments import add_command
from .output import brief, listed, note, report
from .stores import open_store


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    parser = add_command(commands, common, send, "send an event to a run")
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("event", metavar="EVENT")
    parser.add_argument("value", metavar="VALUE", nargs="?", default="null", help="JSON, or else text; default: null")
    parser.add_argument("--key", help="a second event with the same name and key is dropped")

    parser = add_command(commands, common, cancel, "stop a run and its children for good")
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--by", metavar="NAME", help="who cancels it, which the run keeps")
    parser.add_argument("--reason", metavar="TEXT", help="why, which the run keeps too")


def send(options: argparse.Namespace) -> None:
    from .._answers import from_text

    value = from_text({}, options.value)
    with open_store(options) as store:
        # The run is read first, since a worker may take the event as soon as it is sent.
        awaited = list(dict.fromkeys(wait.name for wait in store.get(options.run).waiting_for if wait.kind == "event"))
        store.send(options.run, options.event, value, options.key)
    if options.event not in awaited:
        others = f"it awaits {listed([repr(name) for name in awaited])}" if awaited else "it awaits no event"
        note(f"run {options.run!r} does not await {options.event!r} now, so that stays queued until it does; {others}")
    data = {"run_id": options.run, "event": options.event, "value": value, "key": options.key}
    report(options, data, [f"Sent {options.event} to run {options.run} with {brief(value)}."])


def cancel(options: argparse.Namespace) -> int:
    with open_store(options) as store:
        run = store.cancel(options.run, by=options.by, reason=options.reason)
    if run.status not in (Status.CANCELLED, Status.COMPENSATING):
        report(options, views.summary_data(run), [])
        note(f"run {run.id!r} has already {run.status}, so it was not cancelled")
        return exits.CONFLICT
    rest = " A worker or `perdure resume` undoes its finished steps." if run.status is Status.COMPENSATING else ""
    report(options, views.summary_data(run), [f"Run {run.id} is {run.status}.{rest}"])
    return 0
