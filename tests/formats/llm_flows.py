"""The workflow behind the encrypted fixture: a tool loop, a conversation and a fork. It is written as in `flows`."""

import sys

from formats.flows import writing
from perdure import ChatMemory, ChatReply, LlmAgent, ToolCall, Workflow, tool
from perdure.testing import ScriptedModel

KEYS = [bytes(range(32))]
ASKS_FOR_A_REFUND = ChatReply("", tool_calls=(ToolCall("1", "refund", '{"amount": 40}'),))


def build(store, model):
    @tool(approval=True)
    def refund(amount: int) -> str:
        """Pays money back."""
        return f"refunded {amount}"

    return Workflow("desk", LlmAgent("clerk", model, "{ticket}", tools=[refund], memory=ChatMemory()), store=store)


def write(path):
    with writing(path, encryption_keys=KEYS) as store:
        workflow = build(store, ScriptedModel("Hello.", ASKS_FOR_A_REFUND))
        workflow.run({"ticket": "Hi"}, run_id="completed", conversation_id="chat")
        workflow.run({"ticket": "I paid twice"}, run_id="waiting", conversation_id="chat")
        store.fork("completed", "clerk", {"ticket": "Good day"}, new_id="queued")


if __name__ == "__main__":
    write(sys.argv[1])
