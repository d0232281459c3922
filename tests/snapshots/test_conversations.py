import pytest

from perdure import ChatMemory, LlmAgent, MemoryStore, SqlStore, Workflow
from support.agents import said
from support.databases import execute


def chat(store, seen, **memory):
    def model(messages):
        seen.append(said(messages))
        return f"reply {len(seen)} " + "." * 4000

    other = LlmAgent("other", lambda messages: "noted", "{text}", memory=ChatMemory())
    return Workflow("chat", LlmAgent("a", model, "{text}", memory=ChatMemory(**memory)), other, store=store)


@pytest.mark.parametrize("summarize", [False, True], ids=["window", "summary"])
def test_a_turn_reads_only_the_last_entries_and_sees_the_same(new_database, summarize):
    url, memory, expected, seen = new_database("sqlite"), MemoryStore(), [], []
    for turn in range(50):
        chat(memory, expected, window=4, summarize=summarize).run({"text": f"turn {turn}"}, conversation_id="c")
        with SqlStore(url) as store:
            chat(store, seen, window=4, summarize=summarize).run({"text": f"turn {turn}"}, conversation_id="c")
        if turn == 45:
            execute(url, "update perdure_entries set body = run where seq < 20")
    assert seen == expected and seen[-1][-1] == "turn 49" and "turn 48" in seen[-1]
    assert not any("turn 46" in message for message in seen[-1])


def test_a_conversation_that_is_deleted_while_it_is_summarised_goes_on(store):
    deletions = ["c"]

    def model(messages):
        if deletions and "turn 0" in messages[-1]["content"] and len(store.runs()) > 1:
            store.delete_conversation(deletions.pop())
        return "fine"

    memory = ChatMemory(window=4, summarize=True)
    workflow = Workflow("chat", LlmAgent("a", model, "{text}", memory=memory), store=store)
    outputs = [workflow.run({"text": f"turn {turn}"}, conversation_id="c").output for turn in range(12)]
    assert outputs == ["fine"] * 12 and not deletions
