"""What an agent is told beside its prompt: retrieved context, and what other agents have said."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from .._base.callables import takes_keyword
from .._base.errors import CannotAnswer
from .._base.retrievals import Retrieval
from .._bridge import LoopWaiter
from .._calls.call import Call
from .._models.functions import call_without_blocking
from .._models.recording import recording
from .._retriever.follow_ups import Query, as_history, query_of
from .._retriever.retriever import SqlRetriever
from .._runs.retrieval_records import recorded_form
from .._text import as_text
from .._values import decode
from .asking import ModelSource, summarise
from .history import completed_before
from .memory import ChatMemory, memory_in_use

_NO_DATA = (
    "(No data was looked up for this message. If it needs none, as a greeting does, reply as usual and do not mention "
    "this note. If it needs data that you have not been given, say that the database cannot answer it, and do not "
    "make any up.{reason})"
)


async def retrieve(
    call: Call, retriever: Any, question: str, params: Any, earlier: list[Query]
) -> tuple[str, dict[str, Any]]:
    """Returns the context for the prompt, and what the agent's first round records of the query behind it."""
    if not question and isinstance(retriever, SqlRetriever):
        return _NO_DATA.format(reason=""), {}
    try:
        found = await _ask_retriever(call, retriever, question, params, as_history(earlier))
    except CannotAnswer as cannot:
        # A reply that held no query may be an answer that the model made up, so it is not passed on.
        is_reason = all(failure.sql for failure in cannot.failures)
        return _NO_DATA.format(reason=f" In that case, {cannot}" if is_reason else ""), {}
    if isinstance(found, Retrieval):
        asked, sql = query_of(found.question or question, found)
        kept = Retrieval(sql, found.columns, list(found.rows), found.truncated, found.failures, asked)
        return as_text(found), {"sql": sql, "question": asked, "retrieval": recorded_form(kept)}
    if isinstance(found, str | dict) or not isinstance(found, Iterable):
        return as_text(found), {}
    return "\n".join(as_text(getattr(item, "text", getattr(item, "page_content", item))) for item in found), {}


async def _ask_retriever(call: Call, retriever: Any, question: str, params: Any, history: list[Retrieval]) -> Any:
    if type(retriever) is SqlRetriever:
        return await retriever._retrieve(call.waiter, question, params, recording(call, "sql"), history)
    async_method = getattr(retriever, "aretrieve", None) if isinstance(call.waiter, LoopWaiter) else None
    method, options = async_method or retriever.retrieve, {} if params is None else {"params": params}
    if history and takes_keyword(method, "history"):
        options["history"] = history
    return await call_without_blocking(call.waiter, partial(method, question, **options))


async def summary_of_others(call: Call, model: ModelSource, names: list[str]) -> str:
    run, lines = await call.load_run(), await _earlier_turns(call, names)
    for record in (record for record in completed_before(call, run) if record.name in names):
        if record.kind == "llm_agent":
            asked = [decode(memo).get("prompt") for memo in run._state.memos(record.path)[:1]]
            lines += [f"{record.name} was asked: {prompt}" for prompt in asked]
        lines.append(f"{record.name} said: {as_text(record.result)}")
    return await summarise(call, await model.chosen(call), "others", "\n".join(lines)) if lines else ""


async def _earlier_turns(call: Call, names: list[str]) -> list[str]:
    """What the named steps remember of the conversation's other runs. A memory that several share is told once."""
    memories: dict[str, ChatMemory] = {}
    for step in (step for step in call.workflow.steps if step.name in names):
        if memory := memory_in_use(getattr(step, "_chat_memory", None), call):
            memories.setdefault(memory.name or step.name, memory)
    lines = []
    for name, memory in memories.items():
        summary, messages = await memory._earlier_turns(call, name)
        lines += [f"{name} earlier, in short: {summary}"] * bool(summary)
        verbs = {"user": "was asked", "assistant": "said"}
        lines += [f"{name} {verbs[message['role']]} earlier: {message['content']}" for message in messages]
    return lines
