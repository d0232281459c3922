import asyncio
import contextvars
import threading

import pytest

from perdure import _models
from perdure._base.errors import InvalidArgument, ModelError
from perdure._bridge import blocking, loop_waiter
from perdure._models import ChatReply, OpenAIChat, Usage, check_model

variable = contextvars.ContextVar("variable")


async def echo(messages):
    await asyncio.sleep(0)
    return messages[-1]["content"]


class Echo:
    async def __call__(self, messages):
        return await echo(messages)


@pytest.mark.parametrize("model", [lambda messages: "Hi", echo, Echo(), lambda messages: echo(messages)])
def test_any_function(ask, model):
    tokens = []
    check_model(model)
    assert ask(model, "Hi", on_token=tokens.append) == ChatReply("Hi")
    assert tokens == ["Hi"]


def test_where_a_sync_function_runs():
    def model(messages):
        return f"{variable.get()} {threading.current_thread() is caller}"

    async def main():
        return await _models.ask(loop_waiter(), model, "Hi")

    caller = threading.current_thread()
    variable.set("seen")
    assert blocking(_models.ask, model, "Hi").text == "seen True"
    assert asyncio.run(main()).text == "seen False"


def test_messages_are_copied(ask):
    messages = [{"role": "assistant", "content": "", "tool_calls": [{"id": "1"}]}]
    ask(lambda given: given[0]["tool_calls"][0].pop("id"), messages)
    assert messages[0]["tool_calls"] == [{"id": "1"}]


def test_tools_go_only_to_a_function_that_names_them(ask):
    tools = [{"name": "f", "description": "", "parameters": {}}]
    assert ask(lambda messages, tools: tools[0]["name"], "Hi", tools=tools).text == "f"
    assert ask(lambda messages, **others: str(others), "Hi", tools=tools).text == "{}"


def test_what_a_function_may_return(ask):
    reply = ChatReply("Hi", Usage(1, 2))
    assert ask(lambda _: reply, "Hi") is reply
    with pytest.raises(ModelError, match="not NoneType"):
        ask(lambda _: None, "Hi")
    with pytest.raises(ZeroDivisionError):
        ask(lambda _: 1 / 0, "Hi")


@pytest.mark.parametrize("model", ["gpt", None, OpenAIChat])
def test_what_is_no_model(model):
    with pytest.raises(InvalidArgument):
        check_model(model)
