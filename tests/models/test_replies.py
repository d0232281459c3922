import json
import threading

import pytest

from perdure._base.errors import ModelError, ReplyCutOff, ReplyRefused
from perdure._models import AnthropicChat, ChatReply, OpenAIChat, ToolCall, Usage
from support.chat_formats import FORMATS, anthropic_body, api_of, chat_body, responses_body
from support.chat_server import Raw, Say, hold

OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


def test_tool_calls(client, server, ask, on_token):
    server.script(Say("Let me see", [("a", "f", '{"z":1,"city":"Zürich"}'), (None, "g", ""), (None, "g", "")]))
    reply = ask(client(), "Hi", on_token=on_token)
    first, second, third = reply.tool_calls
    assert (reply.text, reply.usage, reply.model) == ("Let me see", Usage(7, 3), "served")
    assert first == ToolCall("a", "f", '{"z":1,"city":"Zürich"}')
    assert (second.arguments, len({"", second.id, third.id})) == ("{}", 3)


@pytest.mark.parametrize(("finish", "error"), [("length", ReplyCutOff), ("content_filter", ReplyRefused)])
@pytest.mark.parametrize("calls", [[], [("a", "f", "{}")]])
def test_an_unfinished_reply(client, server, ask, on_token, finish, error, calls):
    server.script(Say("", calls, finish))
    with pytest.raises(error):
        ask(client(), "Hi", on_token=on_token)
    assert len(server.requests) == 1


def test_a_refusal_is_quoted(server):
    server.script(Raw(200, {"choices": [{"message": {"refusal": "I won't"}, "finish_reason": "stop"}]}))
    with pytest.raises(ReplyRefused, match="I won't"):
        OpenAIChat("m", server.url)("Hi")


def test_cached_tokens_are_input(server):
    usage = {"input_tokens": 1, "cache_creation_input_tokens": 10, "cache_read_input_tokens": 100, "output_tokens": 2}
    server.script(Raw(200, {"content": [{"type": "thinking", "thinking": "Hm"}], "usage": usage}))
    assert AnthropicChat("m", server.url).chat("Hi") == ChatReply("", Usage(111, 2), (), "m")


@pytest.mark.parametrize("body", [b"<html>", b"", [], {"choices": []}])
def test_a_body_that_is_no_reply(client, server, body):
    server.script(Raw(200, body))
    with pytest.raises(ModelError, match="not a chat reply"):
        client()("Hi")


def test_the_response_is_bounded(client, server, ask, on_token):
    server.script(Raw(200, b" " * (65 << 20)))
    with pytest.raises(ModelError, match="larger than"):
        ask(client(), "Hi", on_token=on_token)


def test_tokens_arrive_before_the_end(client, server, ask):
    seen = threading.Event()

    def the_rest(handler):
        events = FORMATS[api_of(handler.path)][1]
        return list(events(Say("Hi")))[len(list(events(Say("Hi", pieces=1)))) :] if seen.wait(30) else []

    server.script(Say("Hi", pieces=1, then=the_rest))
    assert ask(client(), "Hi", on_token=lambda _: seen.set()).text == "Hi"


def test_events_split_anywhere(server, ask):
    def dribble(handler):
        event = json.dumps({"choices": [{"delta": {"content": "é😀"}, "finish_reason": "stop"}]}, ensure_ascii=False)
        handler.begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for byte in f"data:{event[:11]}\r\ndata:{event[11:]}\r\n\r\n".encode():
            handler.wfile.write(b"1\r\n%c\r\n" % byte)
        handler.wfile.write(b"0\r\n\r\n")

    server.script(dribble)
    assert ask(OpenAIChat("m", server.url), "Hi", on_token=len).text == "é😀"


@pytest.mark.parametrize(("then", "message"), [([], "ended before"), ([OVERLOADED], "Overloaded")])
def test_a_broken_stream_is_retried_only_before_its_first_token(client, server, ask, then, message):
    tokens = []
    server.script(Say("one two", pieces=0, then=then), Say("one two", pieces=1, then=then), "unused")
    with pytest.raises(ModelError, match=message):
        ask(client(), "Hi", on_token=tokens.append)
    assert (tokens, len(server.requests)) == (["one "], 2)


def test_a_server_that_does_not_stream(client, server, ask):
    tokens = []
    server.script(
        Raw(200, chat_body(Say("All of it")) | responses_body(Say("All of it")) | anthropic_body(Say("All of it")))
    )
    ask(client(), "Hi", on_token=tokens.append)
    assert tokens == ["All of it"]


def test_an_error_in_on_token_ends_the_request(client, server, ask):
    server.script(Say("one two", pieces=2, then=hold))
    with pytest.raises(ZeroDivisionError):
        ask(client(), "Hi", on_token=lambda _: 1 / 0)
    assert server.dropped.wait(30)


def test_on_token_may_block_on_a_model(client, server, ask):
    seen = []
    server.script("one two", "1", "2")
    ask(client(), "Hi", on_token=lambda token: seen.append((token, client()("Hi"))))
    assert seen == [("one ", "1"), ("two", "2")]
