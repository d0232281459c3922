"""Gives an agent's toolsets the form in which Pydantic AI records their calls.

It refuses a toolset without an id, and runs one of a class that it does not know without a record. But it records any
toolset that a `DynamicToolset` with an id returns, and also which tools that offered, as `prepare=` may decide.
"""

from collections.abc import Iterable
from typing import Any

from pydantic_ai import AbstractToolset, ExternalToolset, FunctionToolset
from pydantic_ai.toolsets import DynamicToolset

from perdure import InvalidWorkflow

Toolset = AbstractToolset[Any]


class NamedToolsets:
    def __init__(self) -> None:
        #: Each toolset is kept beside its replacement, so that its `id()` is not used again.
        self._replacements: dict[int, tuple[Toolset, Toolset]] = {}

    def register(self, toolsets: Iterable[Toolset]) -> list[Toolset]:
        def add(leaf: Toolset) -> Toolset:
            named = _named(leaf, f"toolset {len(self._replacements)}")
            return self._replacements.setdefault(id(leaf), (leaf, named))[1]

        return [toolset.visit_and_replace(add) for toolset in toolsets]

    def replace(self, toolset: Toolset) -> Toolset:
        def find(leaf: Toolset) -> Toolset:
            if id(leaf) not in self._replacements:
                raise InvalidWorkflow(
                    f"{leaf.label} was added after the run began, so its calls cannot be recorded; give it, or the "
                    "capability that has it, to the agent's constructor"
                )
            return self._replacements[id(leaf)][1]

        return toolset.visit_and_replace(find)


def _named(leaf: Toolset, name: str) -> Toolset:
    is_plain = isinstance(leaf, FunctionToolset) and not any(tool.prepare for tool in leaf.tools.values())
    if isinstance(leaf, ExternalToolset) or (leaf.id and (is_plain or isinstance(leaf, DynamicToolset))):
        return leaf
    if isinstance(leaf, DynamicToolset):
        return DynamicToolset(leaf.toolset_func, per_run_step=leaf.per_run_step, id=name)
    return DynamicToolset(lambda _: leaf, per_run_step=False, id=name)
