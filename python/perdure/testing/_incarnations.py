"""One process's share of a trial: in this process, or in a forked one that is really killed."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import tempfile
import traceback
import warnings
from dataclasses import astuple, dataclass
from typing import IO

from .._base.errors import InvalidArgument
from ._crashes import CrashPoint
from ._trial import Trial


@dataclass
class Life:
    passed: list[CrashPoint]
    has_crashed: bool


def in_process(trial: Trial, target: CrashPoint | None) -> Life:
    trial.live(probe := trial.probe(target))
    return Life(probe.passed, probe.has_crashed)


def in_child(trial: Trial, target: CrashPoint | None) -> Life:
    """Forked, so that `build` may be any closure."""
    with tempfile.TemporaryFile("w+") as report:
        sys.stdout.flush()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # About threads; Perdure's own survive a fork.
            child = os.fork()
        if not child:
            try:
                _live(trial, target, report)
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
    return Life([CrashPoint(*point) for point in told["passed"]], status == -signal.SIGKILL)


def _shown(trial: Trial) -> str | None:
    with contextlib.suppress(Exception):  # Its tables may not exist yet.
        return repr(trial.observe())
    return None


def _live(trial: Trial, target: CrashPoint | None, report: IO[str]) -> None:
    def tell(**told: object) -> None:
        json.dump({"passed": [astuple(point) for point in probe.passed], "saw_change": False} | told, report)
        report.flush()

    def die() -> None:
        tell()
        os.kill(os.getpid(), signal.SIGKILL)

    probe, before = trial.probe(target, die), _shown(trial)
    try:
        trial.live(probe)
    except InvalidArgument as error:
        tell(misuse=str(error))
    except BaseException:
        tell(error=traceback.format_exc())
    else:
        tell(before=before, saw_change=_shown(trial) != before)
    sys.stdout.flush()
