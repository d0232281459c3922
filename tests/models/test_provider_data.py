"""What a provider wants back with a turn."""

import json
from dataclasses import asdict

import pytest

from perdure import AnthropicChat, ChatReply, LlmAgent, OpenAIChat, Usage
from support.agents import flow
from support.chat_formats import anthropic_body, responses_body
from support.chat_server import CLIENTS, ChatServer, Events, Raw, Say, refusal

HI = {"role": "user", "content": "Hi"}
TURN = Say("Hm", [("a", "f", '{"n": 1}')], signature="SIGNED")


def after(reply):
    """The conversation after a reply, as it would be after a stay in a store."""
    calls = [asdict(call) for call in reply.tool_calls]
    said = {"role": "assistant", "content": reply.text, "tool_calls": calls, "provider_data": reply.provider_data}
    results = [{"role": "tool", "content": "ok", "tool_call_id": call.id} for call in reply.tool_calls]
    return json.loads(json.dumps([HI, said, *(results or [HI])]))


def chunks(*deltas, finish="stop"):
    last = {"choices": [{"delta": {}, "finish_reason": finish}]}
    return Events([*({"choices": [{"delta": delta}]} for delta in deltas), last])


def sent_back(model, server, ask, reply):
    server.script(reply, "ok")
    first = ask(model, [HI], on_token=len)
    ask(model, after(first))
    return first, server.requests[-1].body["messages"][1]


def test_a_stream_gives_the_same_data_as_a_whole_reply(client, server, ask):
    server.script(TURN, TURN)
    whole, streamed = ask(client(), "Hi"), ask(client(), "Hi", on_token=len)
    assert "SIGNED" in json.dumps(whole.provider_data) and whole.provider_data == streamed.provider_data
    assert hash(whole) == hash(ChatReply("Hm", Usage(7, 3), whole.tool_calls, "served"))


def test_fields_that_nobody_knows_go_back(server, ask):
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}", "seal": 2}, "mark": [1]}
    message = {"role": "assistant", "content": "", "reasoning_content": "", "state": {"n": 0}, "tool_calls": [call]}
    reply = Raw(200, {"choices": [{"message": message | {"annotations": [], "audio": None}}]})
    assert sent_back(OpenAIChat("m", server.url), server, ask, reply)[1] == message


def test_streamed_fields_are_put_together(server, ask):
    def detail(kind="text", **fields):
        return {"type": f"reasoning.{kind}", "format": "v1", "index": 0, **fields}

    details = [
        detail(text="ha"),
        detail(text="ha"),
        detail(signature="S"),
        *(detail("encrypted", data=d) for d in "AB"),
    ]
    deltas = [
        {"role": "assistant", "channel": "analysis", "reasoning": "ha", "reasoning_details": [it]} for it in details
    ]
    _, said = sent_back(
        OpenAIChat("m", server.url), server, ask, chunks(*deltas, {"content": "Yes", "reasoning": None})
    )
    assert said == {
        "role": "assistant",
        "content": "Yes",
        "channel": "analysis",
        "reasoning": "ha" * 5,
        "reasoning_details": [detail(text="haha", signature="S"), *details[3:]],
    }


def test_thinking_among_the_parts_of_the_content(server, ask):
    def thinking(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    stream = chunks(*({"content": it} for it in ["", [thinking("Let ")], [thinking("me")], "Ye", "s"]))
    reply, said = sent_back(OpenAIChat("m", server.url), server, ask, stream)
    assert (reply.text, said["content"]) == ("Yes", [thinking("Let me"), {"type": "text", "text": "Yes"}])


def test_a_servers_own_tools_and_citations_go_back(server, ask):
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    blocks = [
        (search, [{"type": "input_json_delta", "partial_json": it} for it in ['{"q": ', '"x"}']]),
        ({"type": "block_from_the_future", "data": "?"}, []),
        ({"type": "text", "text": ""}, []),
        ({"type": "text", "text": ""}, [{"type": "citations_delta", "citation": {"url": "u"}}, {"text": "Yes"}]),
    ]
    events = []
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
    events.append({"type": "message_delta", "delta": {"stop_reason": "end_turn", "container": {"id": "box"}}})
    reply, said = sent_back(AnthropicChat("m", server.url), server, ask, Events(events))
    cited = {"type": "text", "text": "Yes", "citations": [{"url": "u"}]}
    assert said["content"] == [search | {"input": {"q": "x"}}, blocks[1][0], cited]
    assert (reply.text, reply.tool_calls, server.requests[1].body["container"]) == ("Yes", (), "box")


def test_data_goes_only_to_its_own_api_and_to_its_host_or_model(api, kind, server):
    server.script(TURN, *["ok"] * 3)
    talk = after(kind("m", server.url).chat("Hi"))
    other_api = CLIENTS["chat" if api == "anthropic" else "anthropic"]
    kind("another", server.url).chat(talk)
    other_api("m", server.url).chat(talk)
    with ChatServer("ok", "ok") as elsewhere:
        kind("m", elsewhere.url).chat(talk)
        kind("another", elsewhere.url).chat(talk)
    bodies = [str(request.body) for request in server.requests[1:] + elsewhere.requests]
    assert ["SIGNED" in body for body in bodies] == [True, False, True, False]
    assert all("'Hm'" in body for body in bodies)


def test_refused_reasoning_is_left_out_with_a_warning(api, client, server, caplog):
    signature = refusal("messages.1.content.0: Invalid `signature` in `thinking` block")
    encrypted = refusal("The encrypted content could not be verified.", code="invalid_encrypted_content")
    server.script(TURN, encrypted if api == "responses" else signature, "ok", "ok")
    model = client()
    talk = after(model.chat("Hi"))
    assert model(talk) == model(talk) == "ok"
    assert ["SIGNED" in str(request.body) for request in server.requests[1:]] == [True, False, True]
    assert "earlier reasoning was refused" in caplog.text


@pytest.mark.parametrize(
    ("failure", "refused", "kept"),
    [
        (refusal("'messages.1': property 'reasoning_content' is unsupported"), "reasoning_content", "extra_content"),
        (Raw(422, {"detail": [{"loc": ["tool_calls", 0, "extra_content"]}]}), "extra_content", "reasoning_content"),
    ],
)
def test_a_field_that_the_server_names_in_a_refusal_is_left_out(server, caplog, failure, refused, kept):
    server.script(TURN, failure, "ok")
    model = OpenAIChat("m", server.url)
    assert model(after(model.chat("Hi"))) == "ok"
    sent = str(server.requests[2].body)
    assert (refused in sent, kept in sent) == (False, True) and f"{refused} was refused" in caplog.text


@pytest.mark.parametrize(
    ("api", "body", "parts", "complaint"),
    [
        ("responses", responses_body, "output", "Unknown parameter: 'input[1].caller'. Check the type of its id."),
        ("anthropic", anthropic_body, "content", "messages.1.content.2.tool_use.caller: Extra input is not permitted"),
    ],
)
def test_a_refused_field_of_a_block_or_an_item_is_left_out(client, server, body, parts, complaint):
    reply = body(TURN)
    reply[parts][-1]["caller"] = "direct"
    server.script(Raw(200, reply), refusal(complaint), "ok")
    assert client()(after(client().chat("Hi"))) == "ok"
    refused, accepted = (json.dumps(request.body) for request in server.requests[1:])
    assert accepted == refused.replace(', "caller": "direct"', "") != refused


def test_another_models_reasoning_is_left_out_if_the_server_objects(api, kind, server):
    server.script(TURN, refusal("Reasoning input is not enabled for this model"), "ok")
    assert kind("another", server.url)(after(kind("m", server.url).chat("Hi"))) == "ok"
    assert "SIGNED" not in str(server.requests[2].body)


@pytest.mark.parametrize(
    "edit", [{"content": "Card ****"}, {"tool_calls": [{"id": "a", "name": "f", "arguments": "{}"}]}]
)
def test_an_edited_message_is_sent_as_it_was_edited(client, server, edit):
    secret = "4111" if "content" in edit else "5222"
    server.script(Say("Card 4111", [("a", "f", '{"pin": 5222}')], signature="SIGNED"), "ok")
    question, said, result = after(client().chat("Hi"))
    client()([question, said | edit, result])
    assert secret not in str(server.requests[1].body)


def test_a_function_gets_only_data_that_a_function_returned(server, store):
    model, seen = OpenAIChat("m", server.url), []

    def relay(messages):
        seen.append(["provider_data" in message for message in messages if message["role"] == "assistant"])
        return model.chat(messages)

    server.otherwise = Say("Hm", signature="SIGNED")
    for each in (model, relay, relay):
        flow(LlmAgent("a", each, "?"), store=store).run(conversation_id="c")
    assert seen == [[False], [False, True]] and "reasoning_content" in str(server.requests[2].body)


def test_data_that_no_client_made_is_not_sent(client, server):
    server.script("ok")
    with pytest.warns(match="'provider_data' is not sent"):
        client()([HI, {"role": "assistant", "content": "Hm", "provider_data": object()}, HI])
