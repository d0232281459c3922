"""The queries of an agent's retriever and SQL tools, which follow-up questions refer to."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .._base.retrievals import Retrieval
from .._planners.rounds import Round
from .._retriever.follow_ups import MOST_QUERIES, Query, query_of
from .._retriever.tool import SqlTool
from .._steps.step import Step
from .._steps.tools import Tool

#: A query with its source, which is the name of a tool or `OWN_RETRIEVER`.
SourcedQuery = tuple[str, Query]
OWN_RETRIEVER = ""


class QuerySources:
    """An agent's retrievers. Each is given only its own queries, since the others may be about other tables."""

    def __init__(self, retriever: Any, tools: list[Tool]) -> None:
        self._retrievers: dict[str, Any] = {tool.name: tool._retriever for tool in tools if isinstance(tool, SqlTool)}
        if retriever is not None:
            self._retrievers[OWN_RETRIEVER] = retriever

    def __bool__(self) -> bool:
        return bool(self._retrievers)

    def history_for(self, source: str, queries: list[SourcedQuery]) -> list[Query]:
        retriever = self._retrievers[source]
        return [query for name, query in queries if self._retrievers.get(name) is retriever][-MOST_QUERIES:]

    def for_tools(self, queries: list[SourcedQuery]) -> list[SourcedQuery]:
        """The earlier turns' queries that the tools need, under one name for each retriever."""
        names = {id(retriever): name for name, retriever in self._retrievers.items() if name != OWN_RETRIEVER}
        return [(name, query) for name in names.values() for query in self.history_for(name, queries)]

    def add_history(self, picks: Iterable[tuple[Step, Any]], rounds: list[Round]) -> None:
        """Puts the earlier queries in each request to a SQL tool, with which they are recorded."""
        for tool, request in picks:
            if isinstance(tool, SqlTool):
                queries = [*rounds[0].memo.get("earlier_queries", ()), *queries_in(rounds)]
                if history := self.history_for(tool.name, queries):
                    request["history"] = history


def queries_in(rounds: list[Round]) -> list[SourcedQuery]:
    """The latest queries that worked in these rounds, oldest first."""
    first = rounds[0].memo
    queries = [(OWN_RETRIEVER, (first["question"], first["sql"]))] if "question" in first else []
    for step, result in (result for round in rounds for result in round.results):
        if isinstance(step, SqlTool) and isinstance(result, Retrieval) and result.question:
            queries.append((step.name, query_of(result.question, result)))
    return queries[-MOST_QUERIES:]
