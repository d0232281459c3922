"""Azure's addresses, and keys that expire."""

import pytest

from perdure import AnthropicChat, InvalidArgument, ModelError, OpenAIChat
from support.chat_server import refusal

OLD, NEW = "?api-version=2024-10-21", "?api-version=2025-04-01-preview"
DEPLOYMENT = "/openai/deployments/d"


@pytest.mark.parametrize(
    ("base", "chat", "responses"),
    [
        ("/openai/v1/", "/openai/v1/chat/completions", "/openai/v1/responses"),
        (DEPLOYMENT + OLD, f"{DEPLOYMENT}/chat/completions{OLD}", "/openai/v1/responses"),
        (f"{DEPLOYMENT}/chat/completions{NEW}", f"{DEPLOYMENT}/chat/completions{NEW}", f"/openai/responses{NEW}"),
        (f"/{OLD}&team=a", f"{DEPLOYMENT}/chat/completions{OLD}&team=a", "/openai/v1/responses?team=a"),
        (f"/openai/responses{NEW}", f"/openai/responses{NEW}", f"/openai/responses{NEW}"),
    ],
)
def test_azures_addresses(server, base, chat, responses):
    server.script("ok", "ok")
    name = "any" if DEPLOYMENT in base else "d"
    for api in (None, "responses"):
        OpenAIChat(name, server.url + base, "key", api=api)("Hi")
    assert [request.path for request in server.requests] == [chat, responses]
    assert server.requests[1].body["model"] == "d"


def test_azure_gets_a_key_in_its_own_header_and_a_token_in_the_usual_one(server):
    server.script("ok", "ok", "ok")
    for key in ("key", "eyJ.token"):
        OpenAIChat("d", server.url + DEPLOYMENT + OLD, key)("Hi")
    AnthropicChat("d", server.url + "/anthropic", lambda: "eyJ.token")("Hi")
    key, *tokens = (request.headers for request in server.requests)
    assert key["api-key"] == "key"
    assert [(it["authorization"], it["api-key"], it["x-api-key"]) for it in tokens] == [
        ("Bearer eyJ.token", None, None)
    ] * 2


def keys_sent(server):
    headers = (request.headers for request in server.requests)
    return [each["x-api-key"] or each["authorization"].removeprefix("Bearer ") for each in headers]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_key_function_is_asked_for_each_call_and_again_after_a_401(client, server, call, is_async):
    keys = iter(["one", "two", "three"])

    async def fetch():
        return next(keys)

    server.script("ok", refusal("expired", 401), "ok")
    model = client(fetch if is_async else lambda: next(keys))
    assert [call(model.chat, "Hi").text for _ in range(2)] == ["ok", "ok"]
    assert keys_sent(server) == ["one", "two", "three"]


def test_a_fetched_key_is_not_tried_twice_or_shown(client, server):
    server.script(refusal("bad key sk-SECRET-k", 401))
    with pytest.raises(ModelError, match=r"bad key \*\*\*"):
        client(lambda: "sk-SECRET-k")("Hi")
    assert len(server.requests) == 1


@pytest.mark.parametrize("key", [None, " ", b"SECRET", "SECRET\0"])
def test_a_key_function_must_give_a_key(client, server, key):
    with pytest.raises(InvalidArgument, match="api_key") as caught:
        client(lambda: key)("Hi")
    assert "SECRET" not in str(caught.value) and not server.requests
