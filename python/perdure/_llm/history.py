"""The part of a run's history that one step may see."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from .._runs.records import CONCURRENT_KINDS, INDEXING_KINDS

if TYPE_CHECKING:
    from .._calls.call import Call
    from .._runs.records import StepRecord
    from .._runs.run import Run


def completed_before(call: Call, run: Run) -> list[StepRecord]:
    """The completed steps that the calling step may see.

    Those of other `for_each` items, and of concurrent branches that have not joined the caller's, are left out.
    """
    lineages: dict[str, list[dict[str, Any]]] = {}
    stack: list[dict[str, Any]] = []
    for node in call.workflow.plan.outline():
        stack = lineages[node["name"]] = [*(above for above in stack if above["depth"] < node["depth"]), node]

    def place(path: str) -> tuple[list[dict[str, Any]], list[str]]:
        return lineages.get(path.partition("[")[0], []), re.findall(r"\[(\d+)\]", path)

    own_lineage, own_indices = place(call.task.path)

    def is_visible(record: StepRecord) -> bool:
        lineage, indices = place(record.path)
        shared = [ours for ours, theirs in zip(own_lineage, lineage, strict=False) if ours is theirs]
        count = 0
        for node in shared:
            count += node["kind"] in INDEXING_KINDS
            is_other_branch = node["kind"] in CONCURRENT_KINDS and node is shared[-1] and node is not lineage[-1]
            is_alongside = indices[:count] == own_indices[:count]
            if (node["kind"] == "for_each" and not is_alongside) or (is_other_branch and is_alongside):
                return False
        return bool(lineage)

    return [record for record in run.history if record.status == "completed" and is_visible(record)]
