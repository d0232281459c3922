"""The earlier queries that a follow-up question refers to, as they are stored."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from .. import _core
from .._base.escaping import printable
from .._base.retrievals import Retrieval
from .._calls.call import Call
from .._stores.selection import conversation_run_id
from .._values import decode, encode
from . import arguments

#: A question with its SQL. The rows are not kept, since the model that writes SQL is not shown them.
Query = tuple[str, str]

#: The most earlier queries that a retriever is given.
MOST_QUERIES = 10


def query_of(question: str, found: Retrieval) -> Query:
    return printable(question), printable(found.sql)


def as_history(queries: Iterable[Query]) -> list[Retrieval]:
    return [Retrieval(sql, [], [], question=question) for question, sql in queries][-MOST_QUERIES:]


def asker_of(call: Call) -> str | None:
    """Names the step among all those of its conversation, or returns None if it neither recalls nor keeps queries.

    Another step may have another retriever. The items of a `for_each` do not follow from each other.
    """
    if call.conversation_id is None or call.for_each_keys:
        return None
    return call.workflow.name + "/" + re.sub(r"\[\d+\]", "", call.task.path)


async def recall_queries(call: Call, params: Any) -> list[Query]:
    """Reads the latest queries of the calling step in its conversation."""
    if (journal := _journal(call, params)) is None:
        return []
    # A step that is repeated may have added its own query already.
    _, blobs = await call.last_events(*journal, MOST_QUERIES + 1)
    return [entry["query"] for entry in map(decode, blobs) if entry["key"] != call.task.idempotency_key]


async def remember_query(call: Call, params: Any, query: Query) -> None:
    """Adds a query to the conversation's journal, once even if the step is repeated."""
    if (journal := _journal(call, params)) is not None:
        (run_id, event), key = journal, call.task.idempotency_key
        entry = encode({"query": query, "key": key}, "the conversation's queries")
        await call.act_on(
            run_id, _core.Action.remember(event, entry, key, call.workflow.name, sorted(call.task.labels))
        )


def _journal(call: Call, params: Any) -> tuple[str, str] | None:
    """Where the step's queries are kept. They may quote rows that other `params` hide, so those count too."""
    if call.conversation_id is None or (asker := asker_of(call)) is None:
        return None
    # The NUL keeps it apart from the chat memories. A leading one would keep every value in the journal's state.
    return conversation_run_id(call.conversation_id), f"{asker}\0queries {arguments.digest(params)}"
