"""`perdure answer`, `send` and `cancel`."""

from __future__ import annotations

import argparse
import contextlib
from typing import Any

from .._base.errors import AlreadyAnswered, InvalidAnswer
from .._runs.records import Status
from .._runs.run import Run
from .._stores.store import Store
from . import exits, views
from .arguments import add_command
from .json_form import json_form
from .output import brief, listed, note, report
from .stores import open_store


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    parser = add_command(commands, common, answer, "answer a question")
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("id", metavar="ID", help="the question's id, as `perdure pending` shows it")
    parser.add_argument("value", metavar="VALUE", help="read by the question's type: yes, 42, some text, or JSON")
    parser.add_argument("--by", metavar="NAME", help="who answers, for the run's history")

    parser = add_command(commands, common, send, "send an event to a run")
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("event", metavar="EVENT")
    parser.add_argument("value", metavar="VALUE", nargs="?", default="null", help="JSON, or else text; default: null")
    parser.add_argument("--key", help="a second event with the same name and key is dropped")

    parser = add_command(commands, common, cancel, "stop a run and its children for good")
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--by", metavar="NAME", help="who cancels it, which the run keeps")
    parser.add_argument("--reason", metavar="TEXT", help="why, which the run keeps too")


def _read(schema: dict[str, Any], text: str) -> Any:
    from .._answers import from_text

    return from_text(schema, text)


def answer(options: argparse.Namespace) -> None:
    with open_store(options) as store:
        run = store.get(options.run)
        question = next((question for question in run.pending if question.id == options.id), None)
        if question:
            value = _read(question.schema, options.value)
            question.complete(value, options.by)
            who = "The run has failed, so only" if run.status == "failed" else "A worker or"
            line = f"Answered {options.id} of run {run.id} with {brief(value)}. {who} `perdure resume` goes on."
        else:
            value = _repeat(store, run, options)
            line = f"{options.id} of run {run.id} already has the answer {brief(value)}."
    report(options, {"run_id": run.id, "id": options.id, "value": value, "repeated": not question}, [line])


def _repeat(store: Store, run: Run, options: argparse.Namespace) -> Any:
    """Answers a closed question. Its type is not known, so each reading of the text is tried against its answer."""
    value = _read({}, options.value)
    try:
        store.complete(run.id, options.id, value, options.by)
        return value
    except AlreadyAnswered:
        given = [json_form(record._result).get("result") for record in run.history if record.status == "answered"]
        schemas: list[dict[str, Any]] = [{"type": kind} for kind in ("boolean", "integer", "number", "string", "null")]
        schemas += [{"const": choice} for choice in dict.fromkeys(g for g in given if isinstance(g, str))]
        readings = {repr(reading): reading for reading in (_read(schema, options.value) for schema in schemas)}
        for reading in readings.values():
            with contextlib.suppress(AlreadyAnswered, InvalidAnswer):
                store.complete(run.id, options.id, reading, options.by)
                return reading
        raise


def send(options: argparse.Namespace) -> None:
    value = _read({}, options.value)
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
