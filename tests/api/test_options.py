"""Misspelt options, and what the steps made from Perdure's own methods tell a model."""

import pytest

from perdure import (
    AnthropicChat,
    ChatReply,
    LlmAgent,
    McpTools,
    MemoryStore,
    OpenAIChat,
    SqlRetriever,
    Tool,
    ToolCall,
    Workflow,
    agent,
    supervisor,
    tool,
)
from perdure.testing import ScriptedModel
from support.steps import Idle


def echo(messages):
    return "Done."


ORDERS = SqlRetriever("never-opened.db", echo)
CALLS = {
    "agent": lambda **options: agent(**options),
    "tool": lambda **options: tool(**options),
    "Tool": lambda **options: Tool(echo, **options),
    "LlmAgent": lambda **options: LlmAgent("clerk", echo, "?", **options),
    "supervisor": lambda **options: supervisor(echo, echo, **options),
    "Planner": lambda **options: Idle(echo, **options),
    "McpTools": lambda **options: McpTools(["never-started"], **options),
    "SqlRetriever.as_agent": lambda **options: ORDERS.as_agent("question", "rows", **options),
    "SqlRetriever.as_tool": lambda **options: ORDERS.as_tool(**options),
    "SqlRetriever.from_sqlalchemy": lambda **options: SqlRetriever.from_sqlalchemy([], "shop.db", echo, **options),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_misspelt_option_is_refused_in_the_name_of_the_public_call(name):
    with pytest.raises(TypeError) as raised:
        CALLS[name](timeuot=5)
    assert str(raised.value) == f"{name}() got an unexpected keyword argument 'timeuot'; did you mean 'timeout'?"


def test_named_parameters_are_suggested_too():
    with pytest.raises(TypeError, match="did you mean 'output_key'"):
        CALLS["LlmAgent"](outptu_key="reply")
    with pytest.raises(TypeError, match="it takes fn, approval, "):
        tool(zzz=1)


@pytest.mark.parametrize("client", [OpenAIChat, AnthropicChat])
def test_a_misspelt_setting_is_refused_in_the_name_of_the_client(client):
    with pytest.raises(TypeError, match=rf"^{client.__name__}\.__init__\(\) got an unexpected keyword"):
        client("small", "http://127.0.0.1:1", temprature=0)


def test_the_docstrings_of_perdures_own_methods_do_not_reach_a_model():
    class Logged(SqlRetriever):
        def retrieve(self, question, params=None):
            return super().retrieve(question, params)

    offered = []

    def model(messages, tools):
        offered.extend(tools)
        return "Done."

    LlmAgent("clerk", model, "?", tools=[ORDERS.retrieve, ORDERS.aquery])()
    short = "The rows that answer the question. Raises `RetrievalFailed` once the attempts are spent."
    assert [spec["description"] for spec in offered] == [short, ""]
    assert offered[0]["parameters"]["properties"]["question"] == {"type": "string"}
    assert agent(Logged("never-opened.db", echo).retrieve).description == short
    assert Idle(echo).description == ""


def test_an_approval_function_cannot_change_the_arguments_that_the_tool_gets():
    @tool(approval=lambda arguments: arguments["amounts"].pop() > 100)
    def refund(amounts: list[int]) -> int:
        return sum(amounts)

    model = ScriptedModel(ChatReply("", tool_calls=(ToolCall("1", "refund", '{"amounts": [1, 2]}'),)), "Done.")
    Workflow("desk", LlmAgent("clerk", model, "?", tools=[refund]), store=MemoryStore()).run()
    assert model.prompts[-1][-1]["content"] == "3"
