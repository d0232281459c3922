import pytest

from perdure._base.errors import InvalidArgument, ModelError
from perdure._models import AnthropicChat, ChatReply, OpenAIChat, Usage
from support.chat_server import Raw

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
def test_base_url_and_key_from_the_environment(kind, server, monkeypatch, suffix):
    prefix = kind.__name__.removesuffix("Chat").upper()
    monkeypatch.setenv(f"{prefix}_BASE_URL", f"{server.url}/gate{suffix}")
    monkeypatch.setenv(f"{prefix}_API_KEY", "key\n")
    server.script("ok")
    model = kind("m")
    assert server.url in repr(model)
    model("Hi")
    [request] = server.requests
    if kind is OpenAIChat:
        assert (request.path, request.headers["authorization"]) == ("/gate/v1/chat/completions", "Bearer key")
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
        "max_tokens": 4096,
        "system": "One.\n\nTwo.",
        "messages": [TALK[1], {"role": "assistant", "content": uses}, {"role": "user", "content": results}],
        "tools": [{"name": "f", "description": "Does it.", "input_schema": SCHEMA}],
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
    }


def test_options_and_headers(client, server):
    server.script("ok")
    client(max_tokens=5, options={"seed": 1, "max_tokens": None}, headers={"X-Team": "blue"})("Hi")
    [request] = server.requests
    assert (set(request.body), request.headers["x-team"]) == ({"model", "messages", "seed"}, "blue")


def test_a_rejected_schema_is_left_out_once(client, server, ask):
    server.script(Raw(400), "ok", Raw(400), Raw(400))
    assert ask(client(max_retries=0), "Hi", schema=SCHEMA).text == "ok"
    with pytest.raises(ModelError):
        ask(client(), "Hi", schema=SCHEMA)
    assert ["json_schema" in str(request.body) for request in server.requests] == [True, False, True, False]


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
