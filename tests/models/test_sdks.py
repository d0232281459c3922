"""Our requests against the official SDKs' types, and the test server's replies through those SDKs' own clients."""

import json
import types
import typing
from collections import abc
from dataclasses import dataclass
from datetime import date
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

import pytest
import typing_extensions
from pydantic import BaseModel, Field

from perdure import AnthropicChat, Attachment, LlmAgent, OpenAIChat, ToolError
from perdure._answers import schema_of
from support.agents import flow
from support.chat_formats import FORMATS, anthropic_content, chat_message, responses_output
from support.chat_server import Say
from support.thinking import thinking_server

PHOTO, PDF = Attachment(b"\x89PNG", "image/png"), Attachment(b"%PDF", "application/pdf", "bill.pdf")
TURN = Say("Looking.", [("a", "look", '{"city": "Zürich"}'), ("b", "fail", "{}")], signature="signed")


def request_type(api, streams):
    if api == "anthropic":
        from anthropic.types import message_create_params as module
    elif api == "chat":
        from openai.types.chat import completion_create_params as module
    else:
        from openai.types.responses import response_create_params as module
    suffix = "CreateParamsStreaming" if streams else "CreateParamsNonStreaming"
    return next(hint for name, hint in vars(module).items() if name.endswith(suffix))


hints_of = cache(lambda cls: typing_extensions.get_type_hints(cls, include_extras=True))


def fits(value, hint):
    """Whether JSON has this type. Unlike pydantic, it refuses unknown keys and looks inside an `Iterable`."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Annotated, typing_extensions.Required, typing_extensions.NotRequired):
        return fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    if typing_extensions.is_typeddict(hint):
        hints = hints_of(hint)
        required = {name for name in hints if get_origin(hints[name]) is typing_extensions.Required}
        has_keys = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return has_keys and all(fits(value[name], hints[name]) for name in value)
    if origin in (list, abc.Iterable, abc.Sequence) or getattr(origin, "__name__", "") == "SequenceNotStr":
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    return hint is Any or isinstance(value, (int, float) if hint is float else origin or hint)


@dataclass
class Verdict:
    is_sunny: bool


@pytest.mark.parametrize("streams", [False, True])
def test_requests_have_the_sdks_types(api, kind, streams):
    def look(city: str):
        """Looks out of the window."""
        return ["Like this:", PHOTO, PDF]

    def fail():
        raise ToolError("no")

    with thinking_server(TURN, Say('{"is_sunny": true}')) as server:
        model = kind("m", server.url, max_tokens=9)
        asker = LlmAgent("a", model, "{photo} {pdf}", system="Be brief.", tools=[look, fail])
        run = flow(asker, LlmAgent("b", model, "?", output_type=Verdict))
        run = run.stream if streams else lambda inputs, run=run: [run.run(inputs)]
        list(run({"photo": PHOTO, "pdf": PDF}))
    assert len(server.requests) == 4
    for request in server.requests:
        body, hint = request.body, request_type(api, streams)
        for message in body["messages"] if api == "chat" else ():
            # These are other providers' fields, which OpenAI's types lack.
            message.pop("reasoning_content", None)
            message.get("tool_calls", [{}])[0].pop("extra_content", None)
        assert fits(body, hint), json.dumps(body, indent=1)
        assert not fits(body | {"unknown": 1}, hint) and not fits(body | {"tools": [{}]}, hint)


def without_nulls(data):
    if isinstance(data, dict):
        added_by_sdks = ("index", "parsed", "parsed_arguments")
        return {name: without_nulls(it) for name, it in data.items() if it is not None and name not in added_by_sdks}
    return list(map(without_nulls, data)) if isinstance(data, list) else data


@pytest.mark.parametrize("finish", ["", "length"])
def test_the_sdks_read_the_test_servers_replies(api, server, finish):
    import anthropic
    import openai

    say = Say(TURN.text, TURN.calls, finish, signature=TURN.signature)
    server.script(say, say, say)
    options = {"base_url": server.url, "api_key": "k", "max_retries": 0, "_strict_response_validation": True}
    asked = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    if api == "anthropic":
        endpoint, asked = anthropic.Anthropic(**options).messages, asked | {"max_tokens": 9}
        turn, expected = (lambda reply: reply["content"]), anthropic_content(say)
    elif api == "chat":
        endpoint = openai.OpenAI(**options).chat.completions
        turn, expected = (lambda reply: reply["choices"][0]["message"]), chat_message(say)
    else:
        endpoint, asked = openai.OpenAI(**options).responses, {"model": "m", "input": "Hi"}
        turn, expected = (lambda reply: reply["output"]), responses_output(say)
    assert without_nulls(turn(endpoint.create(**asked).to_dict())) == without_nulls(expected)
    # Each stream has one event that the SDK keeps to itself: a ping, or the closing one.
    assert len(list(endpoint.create(**asked, stream=True))) >= len(list(FORMATS[api][1](say))) - 1
    if not finish:
        with endpoint.stream(**asked) as stream:
            final = next(getattr(stream, name) for name in dir(stream) if name.startswith("get_final_"))()
        assert without_nulls(turn(final.to_dict(warnings=False))) == without_nulls(expected)


class Line(BaseModel):
    sku: str = Field(pattern="^[A-Z]+$", max_length=8, description="The article.")
    count: int = Field(1, ge=1, le=5)


class Order(BaseModel):
    kind: Literal["new", "repeat"]
    lines: list[Line] = Field(min_length=2)
    day: date | None = None


def sent_schema(kind, server, ask, output_type):
    server.script("{}")
    ask(kind("m", server.url), "Hi", schema=schema_of(output_type))
    body = server.requests[0].body
    return (body.get("response_format") or body["output_config"]).popitem()[1]["schema"]


def test_a_schema_is_adapted_as_anthropics_sdk_does(server, ask):
    from anthropic import transform_schema

    expected = json.dumps(transform_schema(Order)).replace("default: None", "default: null")
    assert sent_schema(AnthropicChat, server, ask, Order) == json.loads(expected)


def test_a_schema_is_adapted_as_openais_sdk_does(server, ask):
    import openai

    expected = openai.pydantic_function_tool(Order)["function"]["parameters"]
    assert sent_schema(OpenAIChat, server, ask, Order) == expected
