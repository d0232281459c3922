"""The places where a run can crash, and crashing it at one."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from .. import _core
from .._base import checks
from .._base.errors import InvalidArgument, PerdureError
from .._base.public import public
from .._bridge import blocking
from .._calls.host import Crash
from .._runs.run import Run
from .._runtime.workflow import Inputs, Workflow
from .._stores.store import encoded, id_or_new

When = Literal["before", "inside", "before_write", "after_write"]
_CODE = {"recover": "on_error of ", "undo": "", "choose": "the choice of ", "test": "the test of "}
# How long a step that was in flight at a simulated crash may take to return.
_IN_FLIGHT_SECONDS = 60


@public
@dataclass(frozen=True)
class CrashPoint:
    """A place at which a run can crash.

    Attributes:
        when: `before` a step's code, `inside` it, `before_write` or `after_write`. `inside` is after the code has run,
            and before anything of it is committed.
        step: The step's path. It is empty for the run itself. In a child run it follows that run's workflow and a
            slash.
        what: The kind of call, or the kind of record that is written.
        occurrence: Which time the run passes this place, counted from 1.
    """

    when: When
    step: str
    what: str
    occurrence: int = 1

    def __str__(self) -> str:
        step, again = repr(self.step) if self.step else "the run", f" (time {self.occurrence})" * (self.occurrence > 1)
        if self.when.endswith("write"):
            return f"{self.when.partition('_')[0]} writing the {self.what} of {step}{again}"
        return f"{self.when} {_CODE.get(self.what, '')}{step}{again}"


class CrashProbe:
    """Counts the places that a run passes, and crashes it at the first that `is_target`.

    Unless `die` ends the process, the crash is simulated: nothing more is written, and no more code starts.
    """

    def __init__(
        self, is_target: Callable[[CrashPoint], bool], nonce: bytes | None = None, die: Callable[[], None] | None = None
    ) -> None:
        self.nonce = nonce
        self.passed: list[CrashPoint] = []
        self.has_crashed = False
        self._is_target, self._die = is_target, die
        self._counts: Counter[tuple[str, str, str]] = Counter()
        self._busy = 0
        self._change = threading.Condition()

    def on_crash_point(self, when: str, labels: list[tuple[str, str]]) -> None:
        with self._change:
            points = []
            for what, step in dict.fromkeys(labels) if when != "refused" else ():
                self._counts[when, step, what] += 1
                points.append(CrashPoint(when, step, what, self._counts[when, step, what]))  # type: ignore[arg-type]
            if not self.has_crashed:
                # Records that share one write here may not share it next time, so any of them can be the target.
                self.passed += points[:1]
                self.has_crashed = any(map(self._is_target, points))
            if self.has_crashed:
                if self._die:
                    self._die()
                raise Crash

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        with self._change:
            self._busy += 1
        try:
            yield
        finally:
            with self._change:
                self._busy -= 1
                self._change.notify_all()

    def drive(self, workflow: Workflow, run_id: str, inputs: Inputs) -> Run | None:
        """Runs the workflow as `Workflow.run` does, and returns None if it crashed."""
        try:
            run = blocking(workflow._drive, _core.StoreClient.run, run_id, encoded("inputs", inputs), [], probe=self)
        except PerdureError:
            if not self.has_crashed:
                raise
        if not self.has_crashed:
            return run
        # Threads cannot be killed. What they still do counts as done before the crash.
        with self._change:
            self._change.wait_for(lambda: not self._busy, _IN_FLIGHT_SECONDS)
        return None


def crash_at(
    workflow: Workflow,
    step: str | CrashPoint,
    inputs: Inputs = None,
    *,
    when: When = "inside",
    run_id: str | None = None,
) -> Run:
    """Runs a workflow until it crashes at a step. The crash is simulated, and `resume` takes over at once.

    Args:
        workflow: The workflow to run.
        step: A step's name, a path such as `review/draft[2]`, or a `CrashPoint` from `check_recovery`.
        inputs: The run's inputs.
        when: `before` the step's code, `inside` it (after it has run, and before anything is committed),
            `before_write` or `after_write`. A `CrashPoint` has its own.
        run_id: The id of a new run, or of one to go on with. By default it is a random one.

    Returns:
        The run as the crash left it.

    Raises:
        InvalidArgument: The run completed or began to wait without coming to that place.
        RunFailed: The run failed before it came there.
    """
    checks.one_of("when", when, "before", "inside", "before_write", "after_write")
    if isinstance(step, CrashPoint) and when not in ("inside", step.when):
        raise InvalidArgument(f"that crash point is {step}, not {when!r}; leave out when=")

    def is_target(point: CrashPoint) -> bool:
        if isinstance(step, CrashPoint):
            return point == step
        path = point.step.partition("[")[0]
        is_of_step = point.what != "checkpoint"
        return point.when == when and is_of_step and step in (point.step, path, path.rpartition("/")[2])

    probe, run_id = CrashProbe(is_target), id_or_new(run_id)
    if run := probe.drive(workflow, run_id, inputs):
        steps = list(dict.fromkeys(point.step for point in probe.passed if point.step))
        raise InvalidArgument(f"the run is {run.status} and never came to {step!s}; it passed {steps}")
    return Run(workflow.store.get(run_id)._past, workflow.store, workflow._program)
