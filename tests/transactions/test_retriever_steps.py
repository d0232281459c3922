"""A retriever records its model's replies, which it cannot do while its own step holds SQLite's write lock."""

import sqlite3

import pytest

from perdure import ChatReply, LlmAgent, RunFailed, SqlRetriever, SqlStore, ToolCall, TransactionError, Workflow
from perdure.testing import ScriptedModel


@pytest.mark.parametrize("is_tool", [False, True])
def test_a_transaction_on_sqlite_is_refused_before_the_model_is_asked(tmp_path, is_tool):
    path, writer = tmp_path / "shop.db", ScriptedModel("select 1")
    retriever, options = SqlRetriever(path, writer), {"transaction": lambda: sqlite3.connect(path)}
    if is_tool:
        asking = ScriptedModel(ChatReply("", tool_calls=(ToolCall("1", "ask_database", '{"question": "One?"}'),)))
        step = LlmAgent("clerk", asking, "{question}", tools=[retriever.as_tool(**options)])
    else:
        step = retriever.as_agent("question", "rows", **options)
    with SqlStore(path) as store, pytest.raises(RunFailed, match="leave transaction= out") as failed:
        Workflow("ask", step, store=store).run({"question": "One?"})
    assert isinstance(failed.value.__cause__, TransactionError)
    assert writer.prompts == []
