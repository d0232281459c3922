"""The base of users' own planners."""

from dataclasses import dataclass
from types import MethodType
from typing import Any

from .._base import checks
from .._base.errors import InvalidArgument
from .._base.log import warn
from .._base.public import public
from .._calls.call import Call
from .._calls.context import Context, context_of
from .._runs.questions import PendingResponse
from .._runs.scope import Scope
from .._steps.options import OptionsWithOutputKey, Unpack, check_options
from .._steps.step import Step, StepLike
from .rounds import Decision, PlannerBase, Round


@public
@dataclass(frozen=True)
class Done:
    """What `Planner.plan` returns to end the planner.

    Args:
        result: The planner's result.
    """

    result: Any = None


@public
@dataclass(frozen=True)
class Turn:
    """What a planner knows when it decides. It is the argument of `Planner.plan`.

    Args:
        round: The number of this decision, counted from 0.
        state: A dict of storable values for the planner's own use. It is recorded with each decision.
        results: The name and result of every step picked so far, in order. A removed step's name is None.
        ctx: The context, as an agent has it.
    """

    round: int
    state: dict[str, Any]
    results: list[tuple[str | None, Any]]
    ctx: Context

    @property
    def scope(self) -> Scope:
        """The run's values, as a mutable mapping. Writes commit with the decision."""
        return self.ctx.scope


@public
class Planner(PlannerBase):
    """A step that chooses at run time which of its steps to run. Subclass it and write `plan`.

    Keep what must last in `turn.state`, and not on `self`, which all runs share.

    Args:
        *steps: The steps, or plain functions, that it can pick. They are kept in `self.steps`.
        name: The step's name. The default is the name of the class.
        max_rounds: The most decisions that pick steps. Past it the run fails, and resuming allows as many more.
        **options: The other options of `agent`, except `transaction`. `retry` and `timeout` apply to each decision.

    Raises:
        InvalidArgument: The class has no `plan`, or an argument is unknown or cannot be used.
    """

    def __init__(
        self, *steps: StepLike, name: str | None = None, max_rounds: int = 100, **options: Unpack[OptionsWithOutputKey]
    ) -> None:
        check_options(Planner.__init__, options, OptionsWithOutputKey)
        if type(self).plan is Planner.plan:
            raise InvalidArgument(f"{type(self).__name__} has no plan(self, turn) method; write one")
        super().__init__(self.plan, steps, name=name or type(self).__name__, **options)
        self.max_rounds = checks.count("max_rounds", max_rounds)
        if self.optional and type(self).input_keys is Planner.input_keys:
            warn(f"optional= does nothing for {self.name!r}, which declares no inputs; put it in when() instead")

    def plan(self, turn: Turn) -> Any:
        """Decides what to run next. It may be async. Each decision is recorded, and made once.

        Args:
            turn: The results so far, the planner's state and the scope.

        Returns:
            One of `self.steps` or its name, or a list of them to run in order.
            `Done(result)` ends the planner with that result, and None ends it with the last one.
        """
        raise NotImplementedError

    async def _decide(self, call: Call, rounds: list[Round]) -> Any:
        results = [(step.name if step else None, result) for round in rounds for step, result in round.results]
        turn = Turn(len(rounds), rounds[-1].memo if rounds else {}, results, context_of(call))
        chosen = await call.invoke(self.plan, turn)
        if chosen is None:
            return results[-1][1] if results else None
        if isinstance(chosen, Done | PendingResponse):
            return chosen.result if isinstance(chosen, Done) else chosen
        self._check_cap(call, len(rounds), self.max_rounds, "max_rounds")
        picks = chosen if isinstance(chosen, list | tuple) else [chosen]
        return Decision(turn.state, [(self._find_step(pick), None) for pick in picks])

    def _find_step(self, pick: Any) -> Step:
        if isinstance(pick, str):
            found = [step for step in self.steps if step.name == pick]
        else:
            # Methods are compared by equality, because each reading of a method or of its agent gives a new object.
            method = getattr(pick, "__wrapped__", None) if isinstance(pick, Step) else None
            function = method if isinstance(method, MethodType) else pick
            wrapping = (
                step for step in self.steps if callable(pick) and getattr(step, "__wrapped__", None) == function
            )
            found = [step for step in self.steps if step is pick] or list(wrapping)
        if len(found) == 1:
            return found[0]
        if found:
            raise InvalidArgument(f"{self.name!r} picked {pick!r}, which could be any of {found}; pick it by name")
        raise InvalidArgument(
            f"{self.name!r} picked {pick!r}, which is none of {self.steps}; to end, return Done(result)"
        )
