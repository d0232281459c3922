"""Runs a process incarnation, the part of a trial between two restarts, in this process or in a forked one."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import tempfile
import traceback
from dataclasses import astuple, dataclass
from typing import IO

from .._base.errors import InvalidArgument
from ._crashes import CrashPoint
from ._inherited import fork, renew_connections
from ._trial import Trial


@dataclass
class Incarnation:
    """The crash points that one process passed, and whether it crashed."""

    passed: list[CrashPoint]
    has_crashed: bool


def in_process(trial: Trial, target: CrashPoint | None) -> Incarnation:
    trial.run_incarnation(probe := trial.probe(target))
    return Incarnation(probe.passed, probe.has_crashed)


def in_child(trial: Trial, target: CrashPoint | None) -> Incarnation:
    """Runs the incarnation in a child process that is really killed. It forks, so that `build` may be any closure."""
    with tempfile.TemporaryFile("w+") as report:
        sys.stdout.flush()
        if not (child := fork()):
            try:
                _run_and_report(trial, target, report)
            finally:
                os._exit(0)
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        except BaseException:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            raise
        report.seek(0)
        told = json.loads(report.read() or json.dumps({"error": f"it ended by itself, with status {status}"}))
    if "misuse" in told:
        raise InvalidArgument(told["misuse"])
    if "error" in told:
        raise AssertionError(f"the trial's process failed: {told['error']}")
    if told["saw_change"] and _shown(trial) == told["before"]:
        raise InvalidArgument(
            "observe= sees state that was lost with the process; in mode='kill', keep it in a file or a database"
        )
    return Incarnation([CrashPoint(*point) for point in told["passed"]], status == -signal.SIGKILL)


def _shown(trial: Trial) -> str | None:
    with contextlib.suppress(Exception):  # The tables that `observe` reads may not exist yet.
        return repr(trial.observe())
    return None


def _run_and_report(trial: Trial, target: CrashPoint | None, report: IO[str]) -> None:
    def tell(**told: object) -> None:
        json.dump({"passed": [astuple(point) for point in probe.passed], "saw_change": False} | told, report)
        report.flush()

    def die() -> None:
        tell()
        os.kill(os.getpid(), signal.SIGKILL)

    probe = trial.probe(target, die)
    try:
        renew_connections()
        before = _shown(trial)
        trial.run_incarnation(probe)
    except InvalidArgument as error:
        tell(misuse=str(error))
    except BaseException:
        tell(error=traceback.format_exc())
    else:
        tell(before=before, saw_change=_shown(trial) != before)
    sys.stdout.flush()
