"""Requests that a server refuses, and that the client changes for it."""

import pytest

from perdure import AnthropicChat, Attachment, InvalidArgument, LlmAgent, ModelError, OpenAIChat, tool
from support.chat_formats import api_of
from support.chat_server import Raw, Say, refusal

SCHEMA = {"type": "object", "properties": {}}
MOVE = refusal("Function tools are not supported for m in /v1/chat/completions. To use them, use /v1/responses.")
RENAME = refusal("Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.")


def apis(server):
    return [api_of(request.path) for request in server.requests]


def test_a_client_moves_to_responses_for_good_and_takes_its_options(server, ask):
    options = {"reasoning_effort": "high", "verbosity": "low", "max_tokens": None, "max_completion_tokens": 9}
    choice = {"type": "function", "function": {"name": "f"}}
    model = OpenAIChat("m", server.url, max_retries=0, options=options | {"tool_choice": choice})
    server.script(MOVE, "one", "two")
    assert (ask(model, "Hi", schema=SCHEMA).text, model("Hi")) == ("one", "two")
    assert apis(server) == ["chat", "responses", "responses"] and "/v1/responses" in repr(model)
    body = server.requests[1].body
    assert (body["reasoning"], body["max_output_tokens"]) == ({"effort": "high"}, 9)
    assert (set(body["text"]), body["tool_choice"]) == ({"format", "verbosity"}, {"type": "function", "name": "f"})
    assert not options.keys() & body.keys()


def test_a_chosen_api_is_kept(server):
    server.script(MOVE)
    with pytest.raises(ModelError, match="use /v1/responses"):
        OpenAIChat("m", server.url, api="chat")("Hi")
    with pytest.raises(InvalidArgument, match="'chat' or 'responses'"):
        OpenAIChat("m", server.url, api="completions")


def test_a_client_stays_if_the_server_lacks_responses(server):
    server.script(MOVE, Raw(404, b"Not found"), "ok")
    model = OpenAIChat("m", server.url)
    with pytest.raises(ModelError, match="/v1/responses: HTTP 404"):
        model("Hi")
    assert model("Hi") == "ok" and apis(server) == ["chat", "responses", "chat"]


def test_a_new_client_goes_on_with_the_api_of_the_conversation(server):
    server.script(MOVE, Say("Hm", signature="SIGNED"), "ok")
    reply, hi = OpenAIChat("m", server.url).chat("Hi"), {"role": "user", "content": "Hi"}
    OpenAIChat("m", server.url)([hi, {"role": "assistant", "content": "Hm", "provider_data": reply.provider_data}, hi])
    assert apis(server)[2:] == ["responses"] and "SIGNED" in str(server.requests[2].body)


@pytest.mark.parametrize("settings", [{"max_tokens": 9}, {"options": {"max_tokens": 9}}])
def test_the_limit_gets_the_name_that_the_server_wants(server, settings):
    server.script(RENAME, "ok", "ok")
    model = OpenAIChat("m", server.url, **settings)
    assert model("Hi") == model("Hi") == "ok"
    limits = [
        (request.body.get("max_tokens"), request.body.get("max_completion_tokens")) for request in server.requests
    ]
    assert limits == [(9, None), (None, 9), (None, 9)]


@pytest.mark.parametrize(
    ("complaint", "next_limit"),
    [
        ("max_tokens: 20000 > 8192, which is the maximum allowed number of output tokens for m", 4096),
        ("input length and `max_tokens` exceed context limit: 190000 + 20000 > 200000", 20_000),
    ],
)
def test_only_the_default_limit_is_lowered(server, complaint, next_limit):
    server.script(refusal(complaint), "ok", "ok", refusal(complaint))
    model = AnthropicChat("m", server.url)
    assert model("Hi") == model("Hi") == "ok"
    with pytest.raises(ModelError, match="max_tokens"):
        AnthropicChat("m", server.url, max_tokens=9000)("Hi")
    assert [request.body["max_tokens"] for request in server.requests] == [20_000, 4096, next_limit, 9000]


def test_the_default_limit_is_above_a_thinking_budget(server):
    server.script("ok")
    AnthropicChat("m", server.url, options={"thinking": {"type": "enabled", "budget_tokens": 30_000}})("Hi")
    assert server.requests[0].body["max_tokens"] > 30_000


def test_a_model_without_reasoning_is_not_asked_for_it(server):
    server.script(refusal("Encrypted content is not supported with this model.", param="include"), "ok")
    assert OpenAIChat("m", server.url, api="responses")("Hi") == "ok"
    assert ["include" in request.body for request in server.requests] == [True, False]


def test_a_refused_schema_is_left_out_with_a_warning(client, server, ask, caplog):
    server.script(*[refusal("This type is unavailable now", param="response_format"), "ok"] * 2)
    model = client(max_retries=0)
    assert [ask(model, "Hi", schema=SCHEMA).text for _ in range(2)] == ["ok", "ok"]
    assert ["json_schema" in str(request.body) for request in server.requests] == [True, False, True, False]
    [warning] = caplog.messages
    assert "output schema was refused" in warning and "unavailable now" in warning


@pytest.mark.parametrize("failure", [Raw(400), refusal("Unsupported parameter: 'temperature'")])
def test_another_refusal_does_not_cost_the_schema(client, server, ask, failure):
    server.script(failure, "ok")
    with pytest.raises(ModelError, match="HTTP 400"):
        ask(client(), "Hi", schema=SCHEMA)
    assert len(server.requests) == 1


def test_a_refusal_that_no_adjustment_ends_is_an_error(client, server, ask):
    server.otherwise = refusal("schema, max_tokens, max_completion_tokens, /v1/responses")
    with pytest.raises(ModelError, match="HTTP 400: schema"):
        ask(client(), "Hi", schema=SCHEMA)
    assert len(server.requests) <= 3


@pytest.mark.parametrize(
    "failure", [refusal("unknown variant `image_url`"), refusal("image input is not supported", 500), Raw(413)]
)
def test_only_a_tools_refused_attachment_is_left_out(client, server, caplog, failure):
    photo = Attachment(b"photo", "image/png", "cat.png")
    server.script(Say("", [("a", "look", "{}")]), failure, "ok", failure)
    assert LlmAgent("a", client(max_retries=0), "?", tools=[tool(lambda: photo, name="look")])() == "ok"
    refused, accepted = (str(request.body) for request in server.requests[1:])
    assert ("cGhvdG8=" in refused, "cGhvdG8=" in accepted) == (True, False)
    assert "cat.png" in accepted and "cannot be shown" in accepted and "attachment was refused" in caplog.text
    with pytest.raises(ModelError, match=f"HTTP {failure.status}"):
        client(max_retries=0)([{"role": "user", "content": [photo]}])
