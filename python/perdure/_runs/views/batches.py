"""How far the `for_each` steps of a run have come, and a history in which their items' records are folded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ... import _core
from ..._base.usage import Usage
from ..._text import shortened

#: A `for_each` whose items have more records than this is folded.
_MOST_UNFOLDED = 20
_MOST_ERRORS, _MOST_POSITIONS = 10, 5


@dataclass
class FailedItem:
    #: Its position, after those in any loops and `for_each` steps around it.
    indices: tuple[int, ...]
    error: str


@dataclass
class Batch:
    """The items of one `for_each`, summed over all the times that the run has come to it."""

    step: str
    total: int
    completed: int
    waiting: int
    failed: list[FailedItem]
    usage: Usage

    @property
    def counts(self) -> str:
        waiting = f", {self.waiting:,} waiting" * bool(self.waiting)
        return f"{self.completed:,} of {self.total:,}, {len(self.failed):,} failed{waiting}"

    @property
    def summary(self) -> str:
        tokens = f"; {self.usage.input_tokens:,} tokens in, {self.usage.output_tokens:,} out"
        return self.counts + tokens * bool(self.usage.total_tokens)

    @property
    def failures(self) -> list[tuple[str, str]]:
        """Rows of items and their error. Each class of error comes up before any has a second row."""
        groups: dict[str, list[FailedItem]] = {}
        for item in self.failed:
            groups.setdefault(item.error, []).append(item)
        seen, rank = Counter[str](), {}
        for error in sorted(groups, key=lambda error: -len(groups[error])):
            seen[error_class := error.partition(":")[0]] += 1
            rank[error] = seen[error_class]
        errors = sorted(rank, key=rank.__getitem__)
        rows = [(_positions(groups[error]), shortened(error, 300)) for error in errors[:_MOST_ERRORS]]
        if others := [item for error in errors[_MOST_ERRORS:] for item in groups[error]]:
            rows.append((_positions(others), "Other errors"))
        return rows


def _positions(items: list[FailedItem]) -> str:
    """Names items as the ends of their steps' paths do."""
    named = ", ".join("".join(f"[{index}]" for index in item.indices) for item in items[:_MOST_POSITIONS])
    return named + f" and {len(items) - _MOST_POSITIONS:,} more" * (len(items) > _MOST_POSITIONS)


def _batch(step: str, items: Mapping[str, Any]) -> Batch:
    failed = [
        FailedItem(tuple(indices), ": ".join(filter(None, error)) or "Failed before the fork")
        for indices, *error in items["failed"]
    ]
    return Batch(step, items["total"], items["completed"], items["waiting"], failed, Usage(*items["tokens"]))


@dataclass
class Fold:
    """Stands for the records of a `for_each`'s items."""

    path: str
    #: The position in the history of the last of them.
    last: int
    count: int

    @property
    def remark(self) -> str:
        return f"{self.count:,} records of its items"


class Progress:
    """Where the steps of one run stand. The state needs its values, and for tokens and errors its history.

    Attributes:
        nodes: The outline, with each step's progress.
        batches: The `for_each` steps that have listed their items, by name.
    """

    def __init__(self, run: _core.RunState) -> None:
        self.nodes = [node | progress for node, progress in zip(run.outline(), run.progress(), strict=True)]
        self.batches = {node["name"]: _batch(node["name"], node["items"]) for node in self.nodes if node["items"]}
        #: For each step inside a `for_each`, the node of the outermost one.
        self._outermost: dict[str, Mapping[str, Any]] = {}
        outer = None
        for node in self.nodes:
            if not outer or node["depth"] <= outer["depth"]:
                outer = node if node["kind"] == "for_each" else None
            elif node["name"]:
                self._outermost[node["name"]] = outer

    @property
    def unfinished_batches(self) -> list[Batch]:
        return [self.batches[node["name"]] for node in self.nodes if node["items"] and node["is_unfinished"]]

    def folded(self, paths: Iterable[str]) -> Sequence[int | Fold]:
        """Returns the positions of a history's records, with one `Fold` where a large `for_each` has its last."""
        owners = [self._outermost_batch(path) for path in paths]
        counts, last = Counter(owners), {owner: at for at, owner in enumerate(owners)}
        rows: list[int | Fold] = []
        for at, owner in enumerate(owners):
            if owner is None or counts[owner] <= _MOST_UNFOLDED:
                rows.append(at)
            elif at == last[owner]:
                rows.append(Fold(owner, at, counts[owner]))
        return rows

    def _outermost_batch(self, path: str) -> str | None:
        name, *indices = path.split("[")
        if (outer := self._outermost.get(name)) is None:
            return None
        return "[".join([outer["name"], *indices[: outer["indices"]]])
