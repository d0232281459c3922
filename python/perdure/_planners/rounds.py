"""Steps that choose their children at run time, one recorded round after another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .. import _core
from .._base.errors import InvalidReply, InvalidWorkflow, RoundsExhausted, WriteConflict
from .._calls.call import Call
from .._runtime.workflow import Workflow
from .._steps.agent import Agent, as_step
from .._steps.step import Step, StepLike
from .._stores.builtin import MemoryStore
from .._values import encode


class Round(NamedTuple):
    """A recorded decision, with the results of the steps that it picked."""

    memo: Any
    #: Each picked step comes with its result. The step is None if it has been removed from the workflow.
    results: list[tuple[Step | None, Any]]
    #: The positions of the results that stand for work which was not done.
    declined: set[int]
    #: The values that the decision's pinned keys had.
    pinned: list[Any]
    #: The keys that several picks of a parallel round wrote, other than by appending. The last pick's write was kept.
    conflicts: list[str]
    #: The arguments that a person has put in place of the model's, by the position of the result.
    changed_arguments: dict[int, Any]


@dataclass
class Decision:
    """The steps to run in the next round, each with an argument for it.

    `memo` is the planner's own data. It is recorded, and comes back in the `Round` of later decisions.
    """

    memo: Any
    picks: Sequence[tuple[Step, Any]] = field(default=())
    #: Whether the picks run at once, each in a branch of its own.
    is_parallel: bool = False
    #: The keys of the scope whose present values later rounds need. They are not stored again.
    pinned: Sequence[str] = field(default=())


class PlannerBase(Agent[..., Any]):
    """The base of `Planner`, `LlmAgent` and the supervisor. The agent's options apply to each round.

    A subclass writes `_decide`. That returns a `Decision` for another round, or anything else as the step's result.
    """

    _kind = "planner"
    _call_kinds = ("plan", "recover", "undo", "accept")

    def __init__(self, body: Any, steps: Iterable[StepLike], **options: Any) -> None:
        if options.get("transaction"):
            raise InvalidWorkflow(f"{options['name']!r} takes no transaction=; give that to a tool or an agent of it")
        super().__init__(body, **options)
        self.description = options.get("description") or ""
        self.steps = [as_step(step) for step in steps]
        self._children = [(None, step) for step in self.steps]
        self._callbacks["plan"] = self._callbacks.pop("run")

    def __call__(self, /, **inputs: Any) -> Any:
        """Runs the step alone, as a workflow in memory.

        Args:
            **inputs: The first values of the scope.

        Returns:
            The step's result.

        Raises:
            RunFailed: The step, or one that it picked, has failed.
            InvalidWorkflow: It has to wait, as for a person, which only a workflow can do.
        """
        run = Workflow(self.name, self, store=MemoryStore()).run(inputs)
        if run.status == "waiting":
            raise InvalidWorkflow(f"{self.name!r} has to wait, which a plain call cannot do; make it a Workflow's step")
        return run.output

    @property
    def input_keys(self) -> list[str]:
        """The keys that the scope must have for it to run. There are none unless a subclass names some."""
        return []

    def _fault(self, error: BaseException) -> str:
        # Each of these errors is raised only once, and the next attempt goes on, so retry= would hide it.
        return "final" if isinstance(error, RoundsExhausted | InvalidReply | WriteConflict) else super()._fault(error)

    async def _decide(self, call: Call, rounds: list[Round]) -> Any:
        raise NotImplementedError

    async def _plan(self, call: Call, stored: list[tuple[Any, ...]]) -> _core.Reply:
        if not stored and (missing := self._reason_to_skip(call)):
            return _core.Reply.skipped(missing)

        def outcome(child: int | None, result: _core.Blob | None) -> tuple[Step | None, Any]:
            return None if child is None else self.steps[child], None if result is None else call.decode(result)

        def read(memo: _core.Blob, picks: list[Any], pinned: list[_core.Blob], conflicts: list[str]) -> Round:
            declined = {position for position, (_, _, is_declined, _) in enumerate(picks) if is_declined}
            results = [outcome(child, result) for child, result, *_ in picks]
            changed = {position: call.decode(given) for position, (*_, given) in enumerate(picks) if given}
            return Round(call.decode(memo), results, declined, list(map(call.decode, pinned)), conflicts, changed)

        decision = await self._decide(call, [read(*round) for round in stored])
        if not isinstance(decision, Decision):
            return self._finish(call, decision)
        picks = [(self.steps.index(step), given and encode(given, self.name)) for step, given in decision.picks]
        memo = encode(decision.memo, f"the state of {self.name}")
        return _core.Reply.planned(memo, picks, call.writes(), decision.is_parallel, list(decision.pinned))

    def _check_cap(self, call: Call, used: int, cap: int, option: str, earlier_errors: int = 0) -> None:
        """Raises once at each multiple of the cap. Trying that round again grants as many more rounds."""
        if used and used % cap == 0 and call.task.total_failures <= earlier_errors:
            raise RoundsExhausted(
                f"{self.name!r} has not finished within {option}={cap}; resume it to allow as many more"
            )
