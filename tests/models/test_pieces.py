"""A reply's text and tool calls are put together from the pieces in which they came."""

import json

import pytest

from perdure import AnthropicChat, LlmAgent, OpenAIChat
from support.agents import flow
from support.chat_formats import responses_body, responses_output
from support.chat_server import Events, Raw, Say


def test_text_around_a_servers_own_tool_stays_apart(server, ask):
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    blocks = [{"type": "text", "text": "Let me look."}, search, *({"type": "text", "text": it} for it in "42")]
    starts = ({"type": "content_block_start", "index": at, "content_block": it} for at, it in enumerate(blocks))
    paused = Events([*starts, {"type": "message_delta", "delta": {"stop_reason": "pause_turn"}}])
    server.script(paused, "Sure.")
    tokens = []
    reply = ask(AnthropicChat("m", server.url), "Hi", on_token=tokens.append)
    assert reply.text == "".join(tokens) == "Let me look.\n\n42\n\nSure."


def test_text_around_a_thought_stays_apart(server, ask):
    parts = [{"type": "text", "text": "1"}, {"type": "thinking", "thinking": []}, {"type": "text", "text": "2"}]
    server.script(Events([*({"choices": [{"delta": {"content": [part]}}]} for part in parts), "[DONE]"]))
    tokens = []
    assert ask(OpenAIChat("m", server.url), "Hi", on_token=tokens.append).text == "".join(tokens) == "1\n\n2"


def test_two_messages_of_a_response_stay_apart(server):
    server.script(Raw(200, responses_body(Say("1")) | {"output": responses_output(Say("1")) * 2}))
    assert OpenAIChat("m", server.url, api="responses")("Hi") == "1\n\n1"


def test_an_item_that_is_announced_twice_is_one_call(server, ask):
    body = responses_body(Say("", [("a", "pay", "{}"), ("b", "pay", "{}")]))
    done = [{"type": "response.output_item.done", "item": item} for item in body["output"]]
    server.script(Events([*done, *done, {"type": "response.completed", "response": body}]))
    reply = ask(OpenAIChat("m", server.url, api="responses"), "Hi", on_token=len)
    assert [call.id for call in reply.tool_calls] == ["a", "b"]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_numbers_in_arguments_keep_their_digits(client, server, is_streamed):
    given = {"card": 89014103211118510721, "share": 935.4783498165429, "note": 'say "89014103211118510721"'}
    received = []

    def note(card: int, share: float, note: str):
        received.append({"card": card, "share": share, "note": note})

    server.script(Say("", [("a", "note", json.dumps(given))]), "ok")
    workflow = flow(LlmAgent("a", client(), "?", tools=[note]))
    list(workflow.stream()) if is_streamed else workflow.run()
    sent = json.dumps(server.requests[1].body)
    assert received == [given] and (sent.count(str(given["card"])), sent.count(str(given["share"]))) == (2, 1)


def piece(arguments, name="f", **head):
    return {**head, "function": {"name": name, "arguments": arguments}}


A, B = '{"n":1}', '{"n":2}'


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([piece(A, index=0, id="a"), piece(B, index=0, id="b")], [A, B]),
        ([piece(A, index=0, id="a"), piece(A, index=0, id="b")], [A, A]),
        ([piece(A, index=0, id=""), piece(B, index=0, id="")], [A, B]),
        ([piece(A, index=0, id="a"), piece(B, index=0, id="a")], [A, B]),
        ([piece(A, index=0, id="a"), piece(A, index=1, id="a")], [A, A]),
        ([piece(A), piece({"n": 2})], [A, B]),
        ([piece("", "f", index=0), piece("", "g", index=0)], ["{}", "{}"]),
        # The pieces of two calls alternate.
        (
            [piece(A[:3], index=0), piece(B[:3], index=1), piece(A[3:], None, index=0), piece(B[3:], "", index=1)],
            [A, B],
        ),
        ([piece(A[:3], id="a"), piece(B[:3], id="b"), piece(A[3:], None, id="a"), piece(B[3:], None, id="b")], [A, B]),
        # These are one call each: with its head repeated, with a new id on each piece, and sent again at the end.
        ([piece(part, index=0, id="a") for part in (A[:3], A[3:], "")], [A]),
        ([piece(A[:3], index=0, id="a"), piece(A[3:], None, index=0, id="b")], [A]),
        ([piece(A[:3], index=0, id="a"), piece(A[3:], None, index=0), piece(A, index=0, id="a")], [A]),
        ([piece('{"n": 1}', index=0, id="a"), piece({"n": 1}, index=0, id="a")], ['{"n": 1}']),
        # These open or end with empty arguments.
        ([piece("{}", index=0, id="a"), piece(A, index=0, id="a")], [A]),
        ([piece({}, index=0, id="a"), piece(A[:3], None, index=0), piece(A[3:], None, index=0)], [A]),
        ([piece(A, index=0, id="a"), piece("{}", index=0, id="a")], [A]),
        ([piece("{}", index=0, id="a"), piece(A, index=0, id="b")], ["{}", A]),
    ],
)
def test_streamed_calls_are_told_apart(server, ask, pieces, expected):
    server.script(Events([*({"choices": [{"delta": {"tool_calls": [it]}}]} for it in pieces), "[DONE]"]))
    calls = ask(OpenAIChat("m", server.url), "Hi", on_token=len).tool_calls
    assert [call.arguments for call in calls] == expected
    assert len({call.id for call in calls}) == len(calls) and {call.name for call in calls} <= {"f", "g"}
