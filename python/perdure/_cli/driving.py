"""`perdure resume` and `worker`, the commands that need the workflows' code."""

from __future__ import annotations

import argparse
import contextlib
import copy
import os
import sys
from collections.abc import Iterator
from typing import Any

from .._base.errors import InvalidArgument
from .._runs.run import RunFailed
from .._runtime.schedules import Schedule
from .._runtime.worker import Worker
from .._runtime.workflow import Workflow
from .._stores.builtin import MemoryStore, SqlStore
from .._stores.store import Store
from . import views
from .arguments import add_command, count
from .children import child_questions
from .loading import Target, load
from .output import listed, note, report
from .stores import check_file, named_store, store_url

_TARGET = "a Workflow, a Schedule, a Worker or a list of them, as module:attribute or path/to/file.py:attribute"


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    parser = add_command(commands, common, resume, "go on with a run, retrying a failed step")
    parser.add_argument("target", metavar="MODULE:ATTRIBUTE", help=_TARGET)
    parser.add_argument("run", metavar="RUN")
    parser.add_argument(
        "--accept-changes", action="store_true", help="go on although the workflow's steps have changed"
    )

    parser = add_command(commands, common, worker, "take up queued, answered, due and orphaned runs")
    parser.add_argument("targets", metavar="MODULE:ATTRIBUTE", nargs="+", help=_TARGET)
    parser.add_argument("--concurrency", type=count, metavar="N", help="runs at a time; default: the Worker's, or 16")
    parser.add_argument("--until-idle", action="store_true", help="stop when no run has anything to do now")


def resume(options: argparse.Namespace) -> None:
    try:
        with _users_code(options):
            found = load(options.target)
            with _store_of(found, options, may_create=False) as store:
                run, workflows = store.get(options.run), _workflows(found)
                # If no workflow fits the run, the closest one is resumed, so that its error says why.
                workflow = max(workflows, key=lambda w: (w.name == run.workflow, w.version == run.version))
                run = workflow._on(store).resume(run.id, accept_changes=options.accept_changes)
                below = child_questions(store, run)
    except RunFailed as failed:
        report(options, views.outcome_data(failed.run, []), [])
        raise
    report(options, views.outcome_data(run, below), views.outcome_lines(run, below))


def worker(options: argparse.Namespace) -> None:
    with _users_code(options):
        found = [item for target in options.targets for item in load(target)]
        settings = _worker_settings(found, options)
        with _store_of(found, options, may_create=True) as store:
            working = _worker_on(store, found, settings)
            if isinstance(store, SqlStore):
                # The store is read once first, since a running worker would take a wrong URL for an outage and wait.
                store.load("perdure/probe", 0)
            names = listed(list(dict.fromkeys(workflow.name for workflow in working.workflows)))
            note(f"working on {names} in {store!r}" if isinstance(store, SqlStore) else f"working on {names}")
            for schedule in working.schedules:
                note(f"starting {schedule.workflow.name} at {schedule.cron!r} in {schedule.tz}")
            if not options.until_idle:
                working.run()
                return
            taken = working.run_until_idle()
    report(options, {"taken": taken, "changed": working.changed}, [f"Runs taken up: {taken}."])


def _worker_on(store: Store, found: list[Target], settings: dict[str, Any]) -> Worker:
    moved = {workflow: workflow._on(store) for workflow in _workflows(found)}
    schedules = [copy.copy(schedule) for schedule in _schedules(found)]
    # A worker would take a workflow and its copy for two with the same name.
    for schedule in schedules:
        schedule.workflow = moved[schedule.workflow]
    return Worker(store, list(moved.values()), schedules=schedules, **settings)


def _worker_settings(found: list[Target], options: argparse.Namespace) -> dict[str, Any]:
    given = {"concurrency": options.concurrency} if options.concurrency else {}
    settings = [
        {"concurrency": item.concurrency, "grace": item._grace, "max_recoveries": item.max_recoveries} | given
        for item in found
        if isinstance(item, Worker)
    ] or [given]
    if differing := next((name for name in settings[0] if len({each[name] for each in settings}) > 1), None):
        raise InvalidArgument(f"these workers differ in {differing}; give each its own command")
    return settings[0]


def _workflows(found: list[Target]) -> list[Workflow]:
    groups = (owner.workflows if isinstance(owner, Worker) else [owner] for owner in map(_owner, found))
    return list(dict.fromkeys(workflow for group in groups for workflow in group))


def _schedules(found: list[Target]) -> list[Schedule]:
    items = (each for item in found for each in (item.schedules if isinstance(item, Worker) else [item]))
    return list(dict.fromkeys(item for item in items if isinstance(item, Schedule)))


def _owner(item: Target) -> Workflow | Worker:
    """What holds the item's store and workflows."""
    return item.workflow if isinstance(item, Schedule) else item


@contextlib.contextmanager
def _store_of(found: list[Target], options: argparse.Namespace, *, may_create: bool) -> Iterator[Store]:
    stores: list[Store] = []
    for item in map(_owner, found):
        if options.store is not None or isinstance(item.store, MemoryStore):
            if not store_url(options):
                raise InvalidArgument(
                    "the workflow keeps its runs in memory, where no other process sees them; "
                    "give it store=SqlStore(url), or give --store URL, or set PERDURE_STORE"
                )
            stores.append(named_store(options, create_tables=may_create))
        elif options.table_prefix is not None or options.schema is not None:
            raise InvalidArgument("--table-prefix and --schema cannot change a workflow's own store; give --store too")
        elif os.environ.get("PERDURE_ENCRYPTION_KEYS") and not item.store._is_encrypted:
            raise InvalidArgument(
                "PERDURE_ENCRYPTION_KEYS cannot encrypt a workflow's own store; give that store encryption_keys=, "
                "or give --store too"
            )
        else:
            stores.append(item.store)
    # Comparing the statements that create the tables compares both the schema and the table prefix.
    if len({(repr(s), s.schema_sql()) if isinstance(s, SqlStore) else id(s) for s in stores}) > 1:
        raise InvalidArgument("these workflows have different stores; give each its own command, or give --store URL")
    store = stores[0]
    check_file(store, may_create=may_create)
    with store if isinstance(store, SqlStore) else contextlib.nullcontext():
        yield store


@contextlib.contextmanager
def _users_code(options: argparse.Namespace) -> Iterator[None]:
    """Keeps what agents print out of the JSON, and log records to a line each, unless logging has been set up."""
    import logging

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            note(record.getMessage())

    previous, logging.lastResort = logging.lastResort, Notes(logging.WARNING)
    try:
        with contextlib.redirect_stdout(sys.stderr if options.json else sys.stdout):
            yield
    finally:
        logging.lastResort = previous
