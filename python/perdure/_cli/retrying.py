"""`perdure retry`."""

from __future__ import annotations

import argparse
from typing import Any

from .._base.errors import InvalidArgument
from . import arguments, exits
from .output import counted, note, report
from .stores import noting_unreadable, open_store


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    parser = arguments.add_command(commands, common, retry, "queue failed runs again")
    parser.add_argument("run", metavar="RUN", nargs="?", help="default: every failed run that the filters match")
    arguments.add_workflow(parser)
    arguments.add_label(parser)
    parser.add_argument(
        "--since",
        type=arguments.duration_or_time,
        metavar="WHEN",
        help="only runs that have failed since then, such as 2h or 2030-01-02T09:00Z",
    )
    parser.add_argument("--all", action="store_true", help="every failed run in the store")


def retry(options: argparse.Namespace) -> int:
    is_narrowed = bool(options.run is not None or options.workflow or options.label or options.since is not None)
    if options.all and is_narrowed:
        raise InvalidArgument("--all means every failed run; leave it out to give a run or a filter")
    if not options.all and not is_narrowed:
        raise InvalidArgument("give a run, --workflow, --label or --since; or give --all to retry every failed run")
    with open_store(options) as store, noting_unreadable():
        count = store.retry(options.run, workflow=options.workflow, labels=options.label, since=options.since)
        if options.run is not None and not count:
            run = store.get(options.run)
            why = "does not match the filters" if run._state.has_failed() else f"is {run.status}"
            report(options, {"count": 0}, [])
            note(f"run {run.id!r} {why}, so it was not retried")
            return exits.CONFLICT
    line = f"Queued {counted(count, 'run')} again. A worker or `perdure resume` goes on."
    report(options, {"count": count}, [line if count else "No runs to retry."])
    return 0
