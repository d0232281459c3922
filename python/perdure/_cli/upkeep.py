"""`perdure prune`, `erase` and `schema`."""

from __future__ import annotations

import argparse
from typing import Any

from . import arguments
from .output import counted, report
from .stores import named_store, noting_unreadable, open_store


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    parser = arguments.add_command(commands, common, prune, "delete old runs that have ended")
    parser.add_argument(
        "--older-than", required=True, type=arguments.duration, metavar="AGE", help="such as 12h or 30d"
    )
    parser.add_argument("--dry-run", action="store_true", help="only count them")
    arguments.add_status(parser, ["completed", "failed", "cancelled"])
    arguments.add_workflow(parser)
    arguments.add_label(parser)
    parser.add_argument("--conversations", action="store_true", help="delete idle chat memories instead of runs")

    parser = arguments.add_command(commands, common, erase, "delete the runs that have a label, in any state")
    arguments.add_label(parser, required=True)
    parser.add_argument("--dry-run", action="store_true", help="only count them")

    arguments.add_command(commands, common, schema, "print the SQL that creates the tables, without connecting")


def prune(options: argparse.Namespace) -> None:
    with open_store(options) as store, noting_unreadable():
        count = store.prune(
            options.older_than,
            status=options.status,
            workflow=options.workflow,
            labels=options.label,
            conversations=options.conversations,
            dry_run=options.dry_run,
        )
    _report_deleted(options, count, "conversation" if options.conversations else "run")


def erase(options: argparse.Namespace) -> None:
    with open_store(options) as store, noting_unreadable():
        # Children have their parent's labels, so the count of a dry run includes them.
        count = store.stats(labels=options.label).by_status.total() if options.dry_run else store.erase(options.label)
    _report_deleted(options, count, "run")


def _report_deleted(options: argparse.Namespace, count: int, what: str) -> None:
    line = f"{'Would delete' if options.dry_run else 'Deleted'} {counted(count, what)}."
    report(options, {"count": count, "dry_run": options.dry_run}, [line])


def schema(options: argparse.Namespace) -> None:
    sql = named_store(options).schema_sql()
    report(options, {"sql": sql}, sql.splitlines())
