"""Finds the results that a run recorded before their `LlmAgent` was edited, and words a warning about them."""

from __future__ import annotations

import re
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from .. import _core
from .._base.errors import PerdureError
from .._base.plurals import counted
from .._bridge import Waiter
from .._runs.records import INDEXING_KINDS, MEANWHILE_KINDS
from .._runs.run import Run
from .._steps.program import Program
from .._stores.store import Store
from .._values import decode
from .fingerprints import CHECKPOINT, changed_parts

# Each child run takes a read of the store. The oldest are read, since they are the likeliest to predate an edit.
_MOST_CHILDREN = 200
_MOST_KNOWN_RUNS = 10_000

Indices = tuple[int, ...]


class _Place(NamedTuple):
    """A step with its path, and the steps around it, outermost first."""

    path: str
    step: Any
    around: tuple[_Place, ...]


@dataclass
class _Edit:
    parts: dict[str, None] = field(default_factory=dict)
    #: How many old calls have finished, under True, and how many have not.
    calls: Counter[bool] = field(default_factory=Counter)


class RecentRuns:
    """Keys with a value each. When it grows large, it forgets those that were added longest ago."""

    def __init__(self) -> None:
        self._values: OrderedDict[object, Any] = OrderedDict()

    def add(self, key: object, value: Any = None) -> None:
        self._values.pop(key, None)
        self._values[key] = value
        if len(self._values) > _MOST_KNOWN_RUNS:
            self._values.popitem(last=False)

    def get(self, key: object) -> Any:
        return self._values.get(key)

    def __contains__(self, key: object) -> bool:
        return key in self._values


class _Verdict(NamedTuple):
    """What a check found. A warning that counts unfinished calls is not final, since they may finish."""

    code: int
    warning: str | None
    is_final: bool


# Each run's last verdict. It outlives a `Workflow`, since a program may build one anew for each request.
_verdicts = RecentRuns()


class EditCheck:
    """Compares the `LlmAgent`s of a workflow and of its children with what a run has recorded of them."""

    def __init__(self, program: Program) -> None:
        self._program, self._places = program, _places(program)
        self._agents = {
            each: [place for place in _places(each) if place.step._kind == "llm_agent"]
            for each in (program, *program.descendants)
        }
        self.reads_children = any(self._agents[each] for each in program.descendants)

    @classmethod
    def of(cls, program: Program) -> EditCheck | None:
        """Returns None if there is no `LlmAgent` to check."""
        steps = (step for each in (program, *program.descendants) for step in each.steps)
        return cls(program) if any(step._kind == "llm_agent" for step in steps) else None

    @cached_property
    def _code(self) -> int:
        """A hash of all that a verdict depends on, besides the run."""
        steps = [(it.name, place.path, place.step._renamed_from) for it in self._agents for place in _places(it)]
        agents = [_fingerprint_if_any(place.step) for places in self._agents.values() for place in places]
        return hash(repr((steps, agents)))

    def mark_unedited(self, state: _core.RunState) -> None:
        _verdicts.add(state.cursor, _Verdict(self._code, None, True))

    def covers(self, state: _core.RunState) -> bool:
        return _is_run_of(self._program, state) and state.status != "cancelled"

    async def stored_warning(self, waiter: Waiter, store: Store, run_id: str) -> str | None:
        """The warning about the run with this id, if there is such a run. An error is left for its driver to raise."""
        with suppress(PerdureError):
            run = await store._get(waiter, run_id)
            if self.covers(run._state):
                return await self.warning(waiter, store, run._state)
        return None

    async def warning(self, waiter: Waiter, store: Store, state: _core.RunState) -> str | None:
        known: _Verdict | None = _verdicts.get(state.cursor)
        if known and known.is_final and known.code == self._code:
            return known.warning
        edits: dict[tuple[Program, str], _Edit] = {}
        runs, is_partial = [(self._program, Run(state, store))], False
        for program, run in runs:
            self._add_edits(edits, program, (await run._read_past(waiter))._state)
            for child_id in run.children if self.reads_children else ():
                if is_partial := is_partial or len(runs) > _MOST_CHILDREN:
                    break
                # A child may have been pruned, or may not have been started yet.
                with suppress(PerdureError):
                    child = await store._get(waiter, child_id)
                    runs += [(each, child) for each in self._agents if _is_run_of(each, child._state)][:1]
        warning, is_final = (
            self._worded(state.id, edits, is_partial),
            not any(it.calls[False] for it in edits.values()),
        )
        _verdicts.add(state.cursor, _Verdict(self._code, warning, is_final))
        return warning

    def warning_without_reading(self, state: _core.RunState) -> str | None:
        edits: dict[tuple[Program, str], _Edit] = {}
        if state.has_history():
            self._add_edits(edits, self._program, state)
        return self._worded(state.id, edits, False)

    def _add_edits(self, edits: dict[tuple[Program, str], _Edit], program: Program, past: _core.RunState) -> None:
        if not self._agents[program]:
            return
        history = past.history()
        finished = {fields["path"] for fields in history if fields["status"] == "completed"}
        reached = _highest_indices(fields["path"] for fields in history)
        # A checkpoint belongs to a round, whose path has one more index than its agent's.
        checkpoints = (each for each in past.checkpoints() if each[1].startswith(CHECKPOINT))
        at_answer = {path.rpartition("[")[0]: decode(value) for path, *_, value in checkpoints}
        recorded_names = {node["name"] for node in past.outline() if node["kind"] == "llm_agent"}
        for place in self._agents[program]:
            depth = sum(outer.step._kind in INDEXING_KINDS for outer in place.around)
            name = next((name for name in _names(place) if name in recorded_names), None)
            for path, memo in _first_memos(past, name, (), depth, reached) if name else ():
                is_finished, at_start = path in finished, decode(memo).get("fingerprint")
                if parts := changed_parts(place.step._fingerprint, at_start, at_answer.get(path), is_finished):
                    edit = edits.setdefault((program, place.path), _Edit())
                    edit.parts.update(dict.fromkeys(parts))
                    edit.calls[is_finished] += 1

    def _worded(self, run_id: str, edits: dict[tuple[Program, str], _Edit], is_partial: bool) -> str | None:
        if not edits:
            return None
        findings = []
        for (program, path), edit in edits.items():
            is_own, done, begun = program is self._program, edit.calls[True], edit.calls[False]
            kept = [counted(done, "result")] * bool(done) + [counted(begun, "unfinished call")] * bool(begun)
            findings.append(
                f"{'at least ' * (is_partial and not is_own)}{' and '.join(kept)} of {path!r}"
                f"{f' in child runs of {program.name!r}' * (not is_own)} from before the change to its "
                + " and ".join(edit.parts)
            )
        return (
            f"run {run_id!r} keeps {', and '.join(findings)}. To redo that work, use a new run_id, or call "
            f"workflow.fork({run_id!r}, {self._fork_point(edits)!r})"
        )

    def _fork_point(self, edits: dict[tuple[Program, str], _Edit]) -> str:
        """The latest step from which a fork inherits none of the old results."""

        def is_edited(place: _Place) -> bool:
            child = place.step._child_workflow()
            inner = (child._program, *child._program.descendants) if child else ()
            return (self._program, place.path) in edits or any(program in inner for program, _ in edits)

        first, *others = filter(is_edited, self._places)
        shared = {outer.path for other in others for outer in other.around}
        for outer in first.around:
            # A fork cannot begin inside a `meanwhile`, and only a sequence's steps are recorded in their order.
            kind = outer.step._kind
            if kind in MEANWHILE_KINDS or (outer.path in shared and kind not in ("sequence", "workflow")):
                return outer.path
        return first.path


def _places(program: Program) -> list[_Place]:
    places: list[_Place] = []
    around: list[_Place] = []
    for node, step in zip(program.plan.outline(), program.steps[1:], strict=True):
        del around[node["depth"] - 1 :]
        places.append(_Place(node["name"], step, tuple(around)))
        around.append(places[-1])
    return places


def _fingerprint_if_any(agent: Any) -> bytes | None:
    """An agent whose tools cannot be described has none. That is an error only for a run that reaches it."""
    with suppress(Exception):
        return bytes(agent._fingerprint)
    return None


def _is_run_of(program: Program, state: _core.RunState) -> bool:
    return state.workflow in (program.name, *program.root._renamed_from)


def _names(place: _Place) -> list[str]:
    """The step's path, and those that it had before it or a workflow around it was renamed."""
    paths = [""]
    for step in (*(outer.step for outer in place.around if outer.step._kind == "workflow"), place.step):
        names = (step.name, *step._renamed_from)
        paths = [name if name.startswith("/") else f"{path}/{name}" for path in paths for name in names]
    return [place.path, *(path[1:] for path in paths)]


def _highest_indices(paths: Iterator[str]) -> dict[Indices, int]:
    """For each run of leading indices in these paths, the highest index that follows it."""
    highest: dict[Indices, int] = {}
    for path in paths:
        indices = tuple(map(int, re.findall(r"\[(\d+)\]", path)))
        for count, index in enumerate(indices):
            highest[indices[:count]] = max(index, highest.get(indices[:count], 0))
    return highest


def _first_memos(
    past: _core.RunState, path: str, indices: Indices, depth: int, reached: dict[Indices, int]
) -> list[tuple[str, _core.Blob]]:
    """Finds each call of an agent that has begun, with its first memo. `depth` indices are still to be added.

    The history has no record of a call that still waits for its first reply, so the search goes a little beyond it.
    """
    if not depth:
        return [(path, memo) for memo in past.memos(path)[:1]]
    found: list[tuple[str, _core.Blob]] = []
    index, last = 0, reached.get(indices, -1)
    while index <= last + 2:
        if inner := _first_memos(past, f"{path}[{index}]", (*indices, index), depth - 1, reached):
            found += inner
            last = max(last, index)
        index += 1
    return found
