"""`perdure stats` and `follow`."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from .._runs.records import Status
from .._stores.operations import Stats
from . import arguments, views
from .output import report, report_line, table
from .stores import noting_unreadable, open_store


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    parser = arguments.add_command(commands, common, stats, "count runs by workflow and status")
    arguments.add_workflow(parser)
    arguments.add_label(parser)

    parser = arguments.add_command(commands, common, follow, "print a run's events until it ends or waits")
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--after", metavar="EVENT", help="the id of the last event that was received")


def stats(options: argparse.Namespace) -> None:
    with open_store(options) as store, noting_unreadable():
        found = store.stats(options.workflow, options.label)
    data = {
        "counts": {workflow: _each_status(counts) for workflow, counts in found.counts.items()},
        "by_status": _each_status(found.by_status),
        "open_questions": found.open_questions,
        "oldest_due_seconds": None if found.oldest_due is None else found.oldest_due.total_seconds(),
    }
    report(options, data, _stats_lines(found) if found.counts else ["No runs."])


def _each_status(counts: Counter[str]) -> dict[str, int]:
    return {status.value: counts[status.value] for status in Status}


def _stats_lines(found: Stats) -> Iterator[str]:
    tallies = list(found.counts.items())
    if len(tallies) > 1:
        tallies.append(("(all)", found.by_status))
    rows = [(name, *map(str, _each_status(counts).values())) for name, counts in tallies]
    yield from table([("WORKFLOW", *(status.name for status in Status)), *rows])
    yield ""
    yield f"Open questions: {found.open_questions}"
    if found.oldest_due is not None:
        yield f"The oldest due run has waited {timedelta(seconds=round(found.oldest_due.total_seconds()))}."


def follow(options: argparse.Namespace) -> None:
    with open_store(options) as store:
        for event in store.follow(options.run, options.after):
            report_line(options, views.event_data(event) if options.json else None, views.event_line(event))
