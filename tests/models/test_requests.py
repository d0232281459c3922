import pytest

from perdure._base.errors import InvalidArgument
from perdure._models import AnthropicChat, ChatReply, OpenAIChat, Usage

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"], "additionalProperties": False}
TOOL = {"name": "f", "description": "Does it.", "parameters": SCHEMA}
CALLS = [{"id": "1", "name": "f", "arguments": '{"a": 1}'}, {"id": "2", "name": "f", "arguments": "{oops"}]
TALK = [
    {"role": "system", "content": "One."},
    {"role": "user", "content": "Go"},
    {"role": "system", "content": "Two."},
    {"role": "assistant", "content": "", "tool_calls": CALLS},
    {"role": "tool", "content": "x", "tool_call_id": "1", "name": "f"},
    {"role": "tool", "content": "y", "tool_call_id": "2", "name": "f"},
]


def test_a_reply(client, server, call):
    server.script("Hello", "Again")
    assert call(client().chat, "Hi") == ChatReply("Hello", Usage(7, 3), (), "served")
    assert client()([{"role": "user", "content": "Hi"}]) == "Again"
    assert server.requests[0].body == server.requests[1].body
    assert not {"authorization", "x-api-key"} & set(server.requests[0].headers)


def test_usage_adds_up():
    assert sum([Usage(1, 2), Usage(3, 4)]) == Usage(4, 6)
    assert Usage(4, 6).total_tokens == 10


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/"])
def test_base_url_and_key_from_the_environment(api, kind, server, monkeypatch, suffix):
    prefix = "ANTHROPIC" if api == "anthropic" else "OPENAI"
    monkeypatch.setenv(f"{prefix}_BASE_URL", f"{server.url}/gate{suffix}")
    monkeypatch.setenv(f"{prefix}_API_KEY", "key\n")
    server.script("ok")
    model = kind("m")
    assert server.url in repr(model)
    model("Hi")
    [request] = server.requests
    if api != "anthropic":
        path = "/gate/v1/chat/completions" if api == "chat" else "/gate/v1/responses"
        assert (request.path, request.headers["authorization"]) == (path, "Bearer key")
        assert "api-key" not in request.headers
    else:
        assert (request.path, request.headers["x-api-key"]) == ("/gate/v1/messages", "key")
        assert request.headers["anthropic-version"] == "2023-06-01"


def test_openai_format(server, ask):
    server.script("ok")
    ask(OpenAIChat("m", server.url, max_tokens=5, temperature=0), TALK, tools=[TOOL], schema=SCHEMA)
    calls = [{"id": c["id"], "type": "function", "function": {"name": "f", "arguments": c["arguments"]}} for c in CALLS]
    assert server.requests[0].body == {
        "model": "m",
        "max_tokens": 5,
        "temperature": 0,
        "messages": [
            *TALK[:3],
            {"role": "assistant", "content": "", "tool_calls": calls},
            {"role": "tool", "content": "x", "tool_call_id": "1"},
            {"role": "tool", "content": "y", "tool_call_id": "2"},
        ],
        "tools": [{"type": "function", "function": TOOL}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA, "strict": True}},
    }


def test_anthropic_format(server, ask):
    server.script("ok")
    ask(AnthropicChat("m", server.url, options={"output_config": {"effort": "low"}}), TALK, tools=[TOOL], schema=SCHEMA)
    uses = [{"type": "tool_use", "id": id, "name": "f", "input": input} for id, input in [("1", {"a": 1}), ("2", {})]]
    results = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in ["1x", "2y"]]
    assert server.requests[0].body == {
        "model": "m",
        "max_tokens": 20_000,
        "system": "One.\n\nTwo.",
        "messages": [TALK[1], {"role": "assistant", "content": uses}, {"role": "user", "content": results}],
        "tools": [{"name": "f", "description": "Does it.", "input_schema": SCHEMA}],
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
    }


def test_responses_format(server, ask):
    server.script("ok")
    model = OpenAIChat("m", server.url, api=" Responses", max_tokens=5, temperature=0)
    ask(model, TALK, tools=[TOOL], schema=SCHEMA)
    assert server.requests[0].body == {
        "model": "m",
        "max_output_tokens": 5,
        "temperature": 0,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "input": [
            *({"type": "message", **message} for message in TALK[:3]),
            *({"type": "function_call", "call_id": c["id"], "name": "f", "arguments": c["arguments"]} for c in CALLS),
            *({"type": "function_call_output", "call_id": id, "output": text} for id, text in ["1x", "2y"]),
        ],
        "tools": [{"type": "function", **TOOL, "strict": False}],
        "text": {"format": {"type": "json_schema", "name": "reply", "schema": SCHEMA, "strict": True}},
    }


def test_tools_in_the_options_are_added(client, server, ask):
    server.script("ok", "ok")
    model, search = client(options={"tools": [{"type": "web_search"}]}), {"type": "web_search"}
    ask(model, "Hi", tools=[TOOL])
    ask(model, "Hi")
    with_own, alone = (request.body["tools"] for request in server.requests)
    assert ("Does it." in str(with_own[0]), with_own[1:], alone) == (True, [search], [search])


def test_options_and_headers(api, client, server):
    server.script("ok")
    client(max_tokens=5, options={"seed": 1, "max_tokens": None}, headers={"X-Team": "blue"})("Hi")
    own = {"input", "store", "include"} if api == "responses" else {"messages"}
    [request] = server.requests
    assert (set(request.body), request.headers["x-team"]) == ({"model", "seed", *own}, "blue")


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": float("nan")},
        {"max_tokens": 0},
        {"timeout": 0},
        {"max_retries": -1},
        {"requests_per_minute": 0},
        {"headers": {"a b": "c"}},
        {"options": {"stream": True}},
        {"options": {"input": "Hi"}},
        {"options": {"a": object()}},
    ],
)
def test_bad_settings(client, settings):
    with pytest.raises(InvalidArgument):
        client(**settings)


@pytest.mark.parametrize("messages", [[], None, ["Hi"], [{"role": "bot", "content": ""}], [{"role": "user"}], "\ud800"])
def test_bad_messages(client, messages):
    with pytest.raises(InvalidArgument):
        client()(messages)
