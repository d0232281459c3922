"""`perdure runs`, `show` and `pending`."""

from __future__ import annotations

import argparse
from typing import Any

from .._runs.records import Status
from . import arguments, views
from .children import child_questions
from .output import clock, note, report, table
from .stores import noting_unreadable, open_store


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    parser = arguments.add_command(commands, common, runs, "list runs, newest first")
    arguments.add_status(parser, map(str, Status))
    arguments.add_workflow(parser)
    arguments.add_label(parser)
    parser.add_argument("--limit", type=arguments.count, default=50, metavar="N", help="default: 50")
    parser.add_argument("--after", metavar="RUN", help="the last run of the page before")

    parser = arguments.add_command(commands, common, show, "show a run's questions, waits, history and scope")
    parser.add_argument("run", metavar="RUN")

    parser = arguments.add_command(commands, common, pending, "list open questions, oldest run first")
    arguments.add_workflow(parser)
    arguments.add_label(parser)
    parser.add_argument("--limit", type=arguments.count, metavar="N", help="default: all")


def runs(options: argparse.Namespace) -> None:
    with open_store(options) as store, noting_unreadable() as unreadable:
        found = store.runs(
            options.status,
            workflow=options.workflow,
            labels=options.label,
            limit=options.limit + 1,
            after=options.after,
            newest_first=True,
        )
    page = found[: options.limit]
    rows = [
        (r.id, r.workflow, str(r.status), clock(r.created_at), clock(r.updated_at), views.labels_text(r)) for r in page
    ]
    nothing = "No readable runs." if unreadable else "No runs."
    lines = table([("RUN", "WORKFLOW", "STATUS", "CREATED", "UPDATED", "LABELS"), *rows]) if rows else [nothing]
    report(options, [views.summary_data(run) for run in page], lines)
    if len(found) > len(page):
        note(f"there are more; raise --limit, or go on with --after {page[-1].id!r}")


def show(options: argparse.Namespace) -> None:
    with open_store(options) as store:
        run = store.get(options.run)
        below = child_questions(store, run)
    report(options, views.run_data(run, below), views.run_lines(run, below))


def pending(options: argparse.Namespace) -> None:
    with open_store(options) as store, noting_unreadable() as unreadable:
        questions = store.pending(workflow=options.workflow, labels=options.label, limit=options.limit)
    lines = (line for question in questions for line in views.question_lines(question))
    nothing = "No open questions in the readable runs." if unreadable else "No open questions."
    report(options, [views.question_data(q) for q in questions], lines if questions else [nothing])
