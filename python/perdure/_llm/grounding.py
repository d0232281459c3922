"""What an agent is told beside its prompt: retrieved context, and what other agents have said."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from .._base.errors import CannotAnswer
from .._base.retrievals import Retrieval
from .._bridge import LoopWaiter
from .._calls.call import Call
from .._models.functions import call_without_blocking
from .._models.recording import recording
from .._retriever.retriever import SqlRetriever
from .._text import as_text
from .._values import decode
from .asking import ModelSource, summarise
from .history import completed_before
from .memory import ChatMemory, memory_in_use


async def retrieve(call: Call, retriever: Any, question: str, params: Any) -> Any:
    if type(retriever) is SqlRetriever:
        try:
            return await retriever._retrieve(call.waiter, question, params, recording(call, "sql"))
        except CannotAnswer as cannot:
            return f"(Nothing: {cannot})"
    method = getattr(retriever, "aretrieve", None) if isinstance(call.waiter, LoopWaiter) else None
    options = {} if params is None else {"params": params}
    found = await call_without_blocking(call.waiter, partial(method or retriever.retrieve, question, **options))
    if isinstance(found, str | Retrieval | dict) or not isinstance(found, Iterable):
        return as_text(found)
    return "\n".join(as_text(getattr(item, "text", getattr(item, "page_content", item))) for item in found)


async def summary_of_others(call: Call, model: ModelSource, names: list[str]) -> str:
    run, lines = await call.load_run(), await _earlier_turns(call, names)
    for record in (record for record in completed_before(call, run) if record.name in names):
        if record.kind == "llm_agent":
            asked = [decode(memo).get("prompt") for memo in run._snapshot.memos(record.path)[:1]]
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
