"""The earlier queries that a follow-up question refers to, as they are stored."""

from __future__ import annotations

from collections.abc import Iterable

from .. import _core
from .._base.escaping import printable
from .._base.retrievals import Retrieval
from .._calls.call import Call
from .._steps.step import Step
from .._stores.selection import conversation_run_id
from .._values import decode, encode

#: A question with its SQL. The rows are not kept, since the model that writes SQL is not shown them.
Query = tuple[str, str]

#: The most earlier queries that a retriever is given.
MOST_QUERIES = 10


def query_of(question: str, found: Retrieval) -> Query:
    return printable(question), printable(found.sql)


def as_history(queries: Iterable[Query]) -> list[Retrieval]:
    return [Retrieval(sql, [], [], question=question) for question, sql in queries][-MOST_QUERIES:]


async def recall_queries(call: Call) -> list[Query]:
    """Reads the latest queries of the calling step in its conversation."""
    if call.conversation_id is None:
        return []
    _, blobs = await call.last_events(conversation_run_id(call.conversation_id), _event(call), MOST_QUERIES)
    entries = [entry for entry in map(decode, blobs) if entry["key"] != call.task.idempotency_key]
    # The items of a `for_each` do not follow from each other.
    if entries and any(step._kind == "for_each" and _holds(step, call.step) for step in call.workflow.steps):
        entries = [entry for entry in entries if entry["run"] != call.task.nonce]
    return [entry["query"] for entry in entries]


async def remember_query(call: Call, query: Query) -> None:
    """Adds a query to the conversation's journal, once even if the step is repeated."""
    if call.conversation_id is not None:
        key, labels = call.task.idempotency_key, sorted(call.task.labels)
        entry = encode({"query": query, "run": call.task.nonce, "key": key}, "the conversation's queries")
        action = _core.Action.remember(_event(call), entry, key, call.workflow.name, labels)
        await call.act_on(conversation_run_id(call.conversation_id), action)


def _event(call: Call) -> str:
    """The NUL keeps it apart from the chat memories. A leading one would keep every value in the journal's state."""
    return f"{call.step.name}\0queries"


def _holds(outer: Step, step: object) -> bool:
    return outer is step or any(_holds(child, step) for _, child in outer._children)
