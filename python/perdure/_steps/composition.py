"""Steps made of other steps."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from .. import _core
from .._base import checks
from .._base.checks import Names, text
from .._base.errors import InvalidArgument, InvalidWorkflow, NoMatchingCase
from .._calls.call import Call
from .._calls.callback import Callback, read_key
from .._values import as_items, encode
from .._values.items import index_labels
from .._values.records import is_a
from .agent import as_step
from .step import Step, StepLike

_OTHERWISE = "otherwise"


class Composite(Step):
    """A step that has other steps as its children."""

    def __init__(
        self, steps: Iterable[StepLike], name: str | None, renamed_from: Names, output_key: str | None = None
    ) -> None:
        super().__init__(name, renamed_from, output_key)
        self._children = [(None, as_step(step)) for step in steps]
        if not self._children and self._kind != "workflow":
            raise InvalidWorkflow(f"{self._kind}() needs at least one step")

    def _with_arms(self, arms: Iterable[str]) -> None:
        self._children = [(arm, step) for arm, (_, step) in zip(arms, self._children, strict=True)]


def _one_step(steps: StepLike | list[StepLike] | tuple[StepLike, ...]) -> StepLike:
    if not isinstance(steps, list | tuple):
        return steps
    return steps[0] if len(steps) == 1 else sequence(*steps)


class _Sequence(Composite):
    _kind = "sequence"


def sequence(*steps: StepLike, name: str | None = None, renamed_from: Names = None) -> Step:
    """Makes a step that runs other steps in order.

    Args:
        *steps: The steps, or plain functions.
        name: The step's name. It is optional, but a supervisor needs one to pick the step.
        renamed_from: The step's earlier names, so that runs recorded under them can go on.

    Returns:
        The step.

    Raises:
        InvalidWorkflow: No step is given, or one is neither a step nor a function.
    """
    return _Sequence(steps, name, renamed_from)


class _Parallel(Composite):
    _kind = "parallel"


def parallel(*steps: StepLike, name: str | None = None, renamed_from: Names = None) -> Step:
    """Makes a step that runs other steps at the same time.

    Each branch sees the scope as it was at the start, plus its own writes. The writes are merged at the end, and two
    branches may not set the same key.

    Args:
        *steps: The branches, as steps or plain functions.
        name: The step's name. It is optional, but a supervisor needs one to pick the step.
        renamed_from: The step's earlier names, so that runs recorded under them can go on.

    Returns:
        The step.

    Raises:
        InvalidWorkflow: No step is given, or one is neither a step nor a function.
    """
    return _Parallel(steps, name, renamed_from)


class _First(Composite):
    _kind = "first"


def first(*steps: StepLike, winner_key: str | None = None, name: str | None = None, renamed_from: Names = None) -> Step:
    """Makes a step that runs other steps at the same time, until one of them finishes. The winner is recorded.

    Only the winner's writes and result are kept. The other branches are cancelled: their questions are withdrawn, their
    events stay queued, their child runs are cancelled, and their finished steps with `compensate=` are undone. The step
    fails only if every branch fails.

    Args:
        *steps: The branches, as steps or plain functions.
        winner_key: The key of the scope under which the winner's name is written. A branch without a name of its own
            goes by that of its first step.
        name: The step's name. It is optional, but a supervisor needs one to pick the step.
        renamed_from: The step's earlier names, so that runs recorded under them can go on.

    Returns:
        The step.

    Raises:
        InvalidWorkflow: No step is given, or one is neither a step nor a function.
    """
    step = _First(steps, name, renamed_from)
    step._settings = {"winner_key": checks.optional_text("winner_key", winner_key)}
    return step


class _Loop(Composite):
    _kind = "loop"
    _call_kinds = ("test",)

    async def _test(self, call: Call) -> _core.Reply:
        (until,) = self._callbacks["test"]
        return _core.Reply.tested(until.missing(call) is None and bool(await until(call)))


def loop(
    *steps: StepLike,
    until: Callable[..., Any] | None = None,
    max_iterations: int = 10,
    check: Literal["pass", "step"] = "pass",
    on_exhausted: Literal["fail", "continue"] = "fail",
    name: str | None = None,
    renamed_from: Names = None,
) -> Step:
    """Makes a step that repeats other steps until a condition is true.

    Args:
        *steps: The steps of one pass, or plain functions.
        until: The condition, a function whose parameters are read from the scope. It counts as false while one of them
            is missing. Without it the steps run `max_iterations` times.
        max_iterations: The most passes.
        check: Whether to test `until` after each "pass" or after each "step".
        on_exhausted: What happens if `until` is still false after the last pass. With "fail" the run fails with
            `LoopExhausted`, and with "continue" it goes on.
        name: The step's name. It is optional, but a supervisor needs one to pick the step.
        renamed_from: The step's earlier names, so that runs recorded under them can go on.

    Returns:
        The step.

    Raises:
        InvalidArgument: An argument cannot be used.
        InvalidWorkflow: No step is given, or one is neither a step nor a function.
    """
    step = _Loop(steps, name, renamed_from)
    step._callbacks = {} if until is None else {"test": [Callback("until=", until)]}
    step._settings = {
        "until": until is not None,
        "max_iterations": checks.count("max_iterations", max_iterations),
        "stepwise": checks.one_of("check", check, "pass", "step") == "step",
        "fail_when_exhausted": checks.one_of("on_exhausted", on_exhausted, "fail", "continue") == "fail",
    }
    return step


class _When(Composite):
    _kind = "when"
    _call_kinds = ("choose",)

    async def _choose(self, call: Call) -> _core.Reply:
        (predicate,) = self._callbacks["choose"]
        return _core.Reply.chose("then" if await predicate(call) else _OTHERWISE)


def when(
    predicate: Callable[..., Any],
    *steps: StepLike,
    otherwise: StepLike | list[StepLike] | tuple[StepLike, ...] | None = None,
    name: str | None = None,
    renamed_from: Names = None,
) -> Step:
    """Makes a step that runs other steps only if a condition is true. The choice is recorded, and made once.

    Args:
        predicate: The condition, a function whose parameters are read from the scope.
        *steps: The steps to run in order if it is true.
        otherwise: The step, or a list of steps, to run if it is false.
        name: The step's name. It is optional, but a supervisor needs one to pick the step.
        renamed_from: The step's earlier names, so that runs recorded under them can go on.

    Returns:
        The step.

    Raises:
        InvalidWorkflow: No step is given, or one is neither a step nor a function.
    """
    arms = {arm: _one_step(body) for arm, body in (("then", steps), (_OTHERWISE, otherwise)) if body}
    step = _When(arms.values(), name, renamed_from)
    step._with_arms(arms)
    step._callbacks = {"choose": [Callback("when()'s predicate", predicate)]}
    return step


class _Switch(Composite):
    _kind = "switch"
    _call_kinds = ("choose",)
    _key: str | None = None
    _labels: dict[Any, str]

    @property
    def _other_keys(self) -> list[str]:
        return [] if self._key is None else [self._key]

    async def _choose(self, call: Call) -> _core.Reply:
        value = await self._callbacks["choose"][0](call) if self._key is None else read_key(call, self._key)
        if (label := next((label for case, label in self._labels.items() if case == value), None)) is not None:
            return _core.Reply.chose(label)
        if len(self._children) > len(self._labels):
            return _core.Reply.chose(_OTHERWISE)
        raise NoMatchingCase(
            f"{call.task.path!r} has no case for {value!r:.200}, only for {list(self._labels)!r}; "
            "add one, or a default="
        )


def switch(
    selector: str | Callable[..., Any],
    cases: Mapping[Any, StepLike | list[StepLike] | tuple[StepLike, ...]],
    default: StepLike | list[StepLike] | tuple[StepLike, ...] | None = None,
    *,
    name: str | None = None,
    renamed_from: Names = None,
) -> Step:
    """Makes a step that runs one of several branches, chosen by a value. The choice is recorded, and made once.

    Args:
        selector: The key of the scope that holds the value, or a function whose parameters are read from the scope.
        cases: The step, or a list of steps, for each value. Use strings, numbers or enums as the values.
        default: The step, or a list of steps, for any other value. Without it the run fails with `NoMatchingCase`.
        name: The step's name. It is optional, but a supervisor needs one to pick the step.
        renamed_from: The step's earlier names, so that runs recorded under them can go on.

    Returns:
        The step.

    Raises:
        InvalidWorkflow: `cases` is not a dict of steps, or its values cannot be told apart once they are recorded.
    """
    if not isinstance(cases, Mapping):
        raise InvalidWorkflow(f"switch() takes a dict from values to steps, not {cases!r}")
    labels = {case: _label(case) for case in cases}
    if len(set(labels.values())) < len(labels):
        raise InvalidWorkflow("two cases of switch() look the same when recorded; select by strings, numbers or enums")
    arms = {labels[case]: step for case, step in cases.items()} | ({} if default is None else {_OTHERWISE: default})
    step = _Switch(map(_one_step, arms.values()), name, renamed_from)
    step._with_arms(arms)
    step._labels, step._types = labels, [type(case) for case in cases]
    if isinstance(selector, str):
        step._key = text("switch()'s key", selector)
    else:
        step._callbacks = {"choose": [Callback("switch()'s selector", selector)]}
    return step


def _label(case: Any) -> str:
    """The text under which a case is recorded. It has to be the same in every process."""
    if isinstance(case, enum.Enum):
        return f"{type(case).__name__}.{case.name}"
    if isinstance(case, frozenset):
        return "{" + ", ".join(sorted(map(_label, case))) + "}"
    if all("__repr__" not in vars(cls) for cls in type(case).__mro__[:-1]):
        raise InvalidWorkflow(f"{case!r} cannot be a case of switch(); select by strings, numbers or enums")
    return repr(case)


class _ForEach(Composite):
    _kind = "for_each"
    _call_kinds = ("items",)

    async def _items(self, call: Call) -> _core.Reply:
        key = self._settings["items_key"]
        value = read_key(call, key)
        if (items := as_items(value)) is None:
            if is_a(value, "pandas", "DataFrame"):
                twice = value.columns[value.columns.duplicated()][0]
                raise InvalidArgument(f"the frame under {key!r} has several columns named {twice!r}; rename them")
            kind = type(value).__name__
            raise InvalidArgument(f"for_each needs a sequence or a frame under {key!r}, not a {kind}; make it a list")
        index_key = self._settings["index_key"]
        labels = None if index_key is None else encode(index_labels(value, len(items)), index_key)
        return _core.Reply.items(encode(items, key), labels)


def for_each(
    items_key: str,
    step: StepLike,
    *,
    item_key: str = "item",
    index_key: str | None = None,
    output_key: str | None = None,
    collect: str | None = None,
    concurrency: int = 8,
    on_failure: Literal["fail", "collect"] = "fail",
    max_failures: int | None = None,
    progress: bool = False,
    name: str | None = None,
    renamed_from: Names = None,
) -> Step:
    """Makes a step that runs another once for each item of a sequence, or for each row of a data frame.

    Each item has a scope of its own, and only `output_key` is written to the outer one.

    Args:
        items_key: The key of the scope that holds the items.
        step: The step, or a plain function, to run for each item.
        item_key: The key under which each branch finds its item.
        index_key: The key under which each branch finds its row's label in the index of a pandas frame or series.
            Under a `MultiIndex` that is a tuple, and for any other items it is the position.
        output_key: The key under which the list of results is written, in the order of the items.
        collect: The key of each branch's scope that holds its result. The default is the branch's last result.
        concurrency: The most items, or child runs of items, that run at once. One that waits does not count.
        on_failure: What happens if an item fails. With "fail" it fails the run once the others have finished, and
            with "collect" it gives a `Failed` in the list.
        max_failures: After this many items have failed, no more are started. If some are left, the run then fails, and
            `resume` goes on with them.
        progress: Whether to show a progress bar.
        name: The step's name. It is optional, but a supervisor needs one to pick the step.
        renamed_from: The step's earlier names, so that runs recorded under them can go on.

    Returns:
        The step.

    Raises:
        InvalidArgument: An argument cannot be used.
    """
    if index_key == item_key:
        raise InvalidArgument(f"index_key= and item_key= are both {item_key!r}; give the index a key of its own")
    each = _ForEach([_one_step(step)], name, renamed_from, output_key)
    each._settings = {
        "progress": checks.flag("progress", progress),
        "items_key": text("items_key", items_key),
        "item_key": text("item_key", item_key),
        "index_key": checks.optional_text("index_key", index_key),
        "collect": checks.optional_text("collect", collect),
        "concurrency": checks.count("concurrency", concurrency),
        "max_failures": None if max_failures is None else checks.count("max_failures", max_failures),
        "collect_failures": checks.one_of("on_failure", on_failure, "fail", "collect") == "collect",
    }
    return each
