"""Each API against a real llama.cpp server, whose URL is in PERDURE_LOCAL_MODEL."""

import json
import os
from dataclasses import asdict
from functools import partial

import pytest

from perdure._base.errors import ModelError, ReplyCutOff
from perdure._bridge import blocking
from perdure._models import ask

QUESTION = "What is the capital of France? Answer in one word."
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "Get the current weather in a city.", "parameters": CITY}


@pytest.fixture
def model(kind):
    # With the server's cache, a reply would depend on the tests before it.
    options = {"cache_prompt": False}
    return partial(kind, "smollm2", os.environ["PERDURE_LOCAL_MODEL"], temperature=0, max_tokens=64, options=options)


def test_plain_and_streamed(model):
    tokens = []
    plain, streamed = model().chat(QUESTION), blocking(ask, model(), QUESTION, on_token=tokens.append)
    assert "Paris" in plain.text
    assert "".join(tokens) == streamed.text == plain.text
    assert streamed.usage == plain.usage
    assert min(plain.usage.input_tokens, plain.usage.output_tokens) > 0


@pytest.mark.parametrize("on_token", [None, len])
def test_tools(api, model, on_token):
    # The server builds another prompt for Responses, and so small a model makes one call for few wordings of each.
    question = "What is the weather in Paris?" if api == "responses" else "Use get_weather once, for Paris."
    messages = [{"role": "user", "content": question}]
    call = blocking(ask, model(), messages, tools=[WEATHER], on_token=on_token).tool_calls[0]
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Paris"})
    messages.append({"role": "assistant", "content": "", "tool_calls": [asdict(call)]})
    messages.append({"role": "tool", "content": "Sunny", "tool_call_id": call.id, "name": call.name})
    reply = blocking(ask, model(), messages, tools=[WEATHER], on_token=on_token)
    assert reply.text or reply.tool_calls


def test_errors(model):
    with pytest.raises(ReplyCutOff):
        model(max_tokens=2)("Tell me a long story.")
    with pytest.raises(ModelError, match="context") as caught:
        model()("word " * 50_000)
    assert caught.value.status == 400
