"""Crashes a workflow at each of its crash points in turn, and compares how the runs end."""

import copy
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from .._base import checks
from .._base.errors import InvalidArgument, UnstorableValue
from .._base.public import public
from .._runs.records import Status
from .._runtime.workflow import Inputs, Workflow
from .._values import encode
from ._crashes import CrashPoint
from ._incarnations import Incarnation, in_child, in_process
from ._trial import Scenario, Trial


@public
@dataclass(frozen=True)
class RecoveryReport:
    """What `check_recovery` tried.

    Attributes:
        crash_points: The places at which the run was crashed, and recovered.
    """

    crash_points: list[CrashPoint]


@dataclass
class _TrialResult:
    facts: dict[str, Any]
    incarnations: list[Incarnation]

    def runs_of_code(self) -> Counter[str]:
        return Counter(point.step for each in self.incarnations for point in each.passed if point.when == "before")


def check_recovery(
    build: Callable[..., Workflow] | Workflow,
    inputs: Inputs = None,
    *,
    setup: Callable[..., Any] | None = None,
    answers: Mapping[str, Any] | None = None,
    observe: Callable[..., Any] | None = None,
    events: Mapping[str, Any] | Iterable[tuple[str, Any]] = (),
    mode: Literal["simulate", "kill"] = "simulate",
) -> RecoveryReport:
    """Runs a workflow cleanly, then once with a crash at each place where one could matter, and compares.

    Each of these runs is a trial. All must end with the same status, error, output, scope, children and
    observed state. Child runs are crashed too.

    A trial's world is whatever lasts across its restarts, such as a database. `build` and `observe` get it as their
    argument, if they take one.
    `build`, `setup` and `observe` may be async, but a `setup` that yields must be sync.

    Args:
        build: The workflow, or a function that makes it and is called again after each crash. It may take the world.
        inputs: The run's inputs.
        setup: Makes each trial's world. It may take the path of a fresh folder, and may `yield` the world and then
            clean up. Without it the world is a fresh store.
        answers: Answers by question id, with or without its indices. `TIMEOUT` lets the deadline pass. An
            `Answer`, or a list of them, adds names and delays.
        observe: Returns further state to compare. It may take the world.
        events: The events for `wait_for`, as a dict from names to values or a list of such pairs.
        mode: `"simulate"` stops all writes in this process. `"kill"` forks each process and sends it SIGKILL, so what
            you observe must be in files or a database.

    Returns:
        The crash points that were tried.

    Raises:
        AssertionError: A trial ended differently. The message names the crash point and the difference.
        RunFailed: The run fails even without a crash, and its steps are not undone.
        InvalidArgument: The run waits for an answer or an event that was not given, or an argument cannot be used.
    """
    __tracebackhide__ = True
    kills = checks.one_of("mode", mode, "simulate", "kill") == "kill"
    if kills and not hasattr(os, "fork"):
        raise InvalidArgument("mode='kill' needs os.fork, which this system lacks; use mode='simulate'")
    nonce = (time.time_ns() // 1000).to_bytes(7, "big") + os.urandom(9)
    sent = list(events.items() if isinstance(events, Mapping) else events)
    if not all(isinstance(event, tuple | list) and len(event) == 2 for event in sent):
        raise InvalidArgument(f"events must be a dict from names to values, or a list of such pairs, not {events!r}")
    if not isinstance(answers, Mapping | None):
        raise InvalidArgument(f"answers must be a dict from questions' ids to answers, not {answers!r}")
    scenario = Scenario(build, inputs, setup, answers or {}, sent, observe, nonce, kills)

    def outcome(target: CrashPoint | None) -> _TrialResult:
        run_incarnation = in_child if kills else in_process
        with Trial(scenario) as trial:
            incarnations = [run_incarnation(trial, target)]
            if incarnations[0].has_crashed:
                if target and target.what != "start":
                    trial.run()
                incarnations.append(run_incarnation(trial, None))
            run = trial.run()
            # A clean run may fail only if it is then undone. Any other failure would leave later steps unchecked.
            if target is None and not (run.status is Status.FAILED and run._state.is_unwinding()):
                run._raise_if_failed({})
            facts = {"status": run.status, "error": run.error and str(run.error), "output": run.output}
            facts |= {f"scope[{key!r}]": value for key, value in run.scope.items()}
            return _TrialResult(
                facts | {"children": trial.children(), "observe()": _copied(trial.observe())}, incarnations
            )

    clean, crashed_at = outcome(None), []
    for point in clean.incarnations[0].passed:
        crashed = outcome(point)
        if differences := _differences(clean, crashed):
            if unstable := _differences(clean, outcome(None)):
                raise AssertionError(
                    f"two runs without any crash already differ:{unstable}\nHave setup= give each trial a fresh world, "
                    "and keep clocks and chance out of what is compared."
                )
            raise AssertionError(
                f"after a crash {point}, the run ended differently:{differences}\n{_advice(clean, crashed, point)}"
            )
        if crashed.incarnations[0].has_crashed:
            crashed_at.append(point)
    return RecoveryReport(crashed_at)


def _copied(value: Any) -> Any:
    """Copies an observed value if it can, so that a later trial does not change what an earlier one saw."""
    try:
        return copy.deepcopy(value)
    except Exception:
        return value


def _is_same(first: Any, second: Any) -> bool:
    try:
        if (first == second) is True:
            return True
    except Exception:  # Comparing arrays or frames may raise.
        pass
    try:
        return encode(first, "value").canonical() == encode(second, "value").canonical()
    except UnstorableValue:
        return False


def _differences(expected: _TrialResult, found: _TrialResult) -> str:
    pairs = {name: [side.facts.get(name, ...) for side in (expected, found)] for name in expected.facts | found.facts}
    shown = {name: ["absent" if value is ... else f"{value!r:.500}" for value in pair] for name, pair in pairs.items()}
    return "".join(
        f"\n  {name}: expected {shown[name][0]}, found {shown[name][1]}" for name in pairs if not _is_same(*pairs[name])
    )


def _advice(clean: _TrialResult, crashed: _TrialResult, point: CrashPoint) -> str:
    repeated = crashed.runs_of_code() - clean.runs_of_code()
    if point.when == "before":
        repeated -= Counter([point.step])
    if not repeated:
        return "No step ran twice, so something was lost with the process; keep state in the scope, not in variables."
    return (
        f"{' and '.join(map(repr, repeated))} ran again, and so repeated its effect. Make its writes with "
        "transaction= and ctx.tx, which commit with the checkpoint, or make them idempotent with ctx.idempotency_key."
    )
