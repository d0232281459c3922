"""`perdure fork`."""

from __future__ import annotations

import argparse
from typing import Any

from .._runs.records import Status
from . import views
from .arguments import add_command
from .output import report
from .stores import open_store


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    parser = add_command(commands, common, fork, "queue a copy of a run that goes on from one of its steps")
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("step", metavar="STEP", help="its name or path; it and all later steps run again")
    parser.add_argument("--new-id", metavar="ID", help="makes it safe to repeat the command; default: a random id")
    parser.add_argument("--keep-answers", action="store_true", help="use later answers again for the same questions")
    parser.add_argument("--only-failed", action="store_true", help="keep the finished items of STEP, a for_each")


def fork(options: argparse.Namespace) -> None:
    with open_store(options) as store:
        run = store.fork(
            options.run,
            options.step,
            new_id=options.new_id,
            keep_answers=options.keep_answers,
            only_failed=options.only_failed,
        )
    rest = " A worker or `perdure resume` goes on." if run.status is Status.QUEUED else ""
    report(options, views.summary_data(run), [f"Run {run.id} is a fork of {options.run}, and is {run.status}.{rest}"])
