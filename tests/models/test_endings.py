"""Only a finished reply is an answer."""

import pytest

from perdure import (
    AnthropicChat,
    ChatReply,
    LlmAgent,
    ModelError,
    OpenAIChat,
    ReplyCutOff,
    RunFailed,
    Usage,
)
from support.agents import flow
from support.chat_formats import anthropic_content, responses_body, responses_output
from support.chat_server import Raw, Say

PAUSED = Say("Searching. ", finish="pause_turn", signature="one")


@pytest.mark.parametrize("reason", ["abort", "insufficient_system_resource", "filter: MALFORMED_FUNCTION_CALL", "new"])
def test_an_unknown_reason_is_no_answer(client, server, reason):
    server.script(Say("The refund is 1", [("a", "pay", "{}")], reason))
    with pytest.raises(ModelError, match=f"without a whole reply \\({reason}"):
        client(max_retries=0).chat("Hi")


@pytest.mark.parametrize("reason", ["STOP", "eos", None])
def test_other_words_for_finished(server, reason):
    server.script(Raw(200, {"choices": [{"message": {"content": "Yes"}, "finish_reason": reason}]}))
    assert OpenAIChat("m", server.url)("Hi") == "Yes"


def test_a_tool_call_that_is_missing_is_no_answer(server):
    server.script(Say("Let me look.", finish="tool_calls"))
    with pytest.raises(ModelError, match="named none"):
        OpenAIChat("m", server.url, max_retries=0)("Hi")


COMMENTARY = responses_output(Say("Let me see."))[0] | {"phase": "commentary"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"output": [COMMENTARY]}, "ends with commentary"),
        ({"output": [*responses_output(Say("May I?")), {"type": "mcp_approval_request"}]}, "mcp_approval_request"),
        ({"output": [{"type": "reasoning"}]}, "ends with reasoning"),
        ({"status": "queued"}, "queued"),
        ({"status": "failed", "error": {"code": "invalid_prompt", "message": "No good"}}, "No good"),
    ],
)
def test_a_response_without_an_answer(server, store, fields, message):
    server.script(Raw(200, responses_body(Say("Part")) | fields))
    with pytest.raises(RunFailed, match=message):
        flow(LlmAgent("a", OpenAIChat("m", server.url, api="responses", max_retries=0), "?"), store=store).run()
    assert store.runs()[0].usage == Usage(7, 3)


def test_a_server_that_calls_every_response_completed(server):
    body = responses_body(Say("In the", usage=(7, 2)))
    server.script(
        *[Raw(200, {name: value for name, value in body.items() if name != "incomplete_details"})] * 2, Raw(200, body)
    )
    with pytest.raises(ReplyCutOff):
        OpenAIChat("m", server.url, api="responses", max_tokens=2)("Hi")
    assert [OpenAIChat("m", server.url, api="responses", max_tokens=limit)("Hi") for limit in (3, 2)] == ["In the"] * 2


def test_commentary_is_not_part_of_the_answer(server):
    server.script(Raw(200, responses_body(Say()) | {"output": [COMMENTARY, *responses_output(Say("Yes"))]}))
    assert OpenAIChat("m", server.url, api="responses")("Hi") == "Yes"


def test_a_stream_of_responses_needs_its_last_event(server, ask):
    server.script(Say("one two", pieces=1, then=["[DONE]"]))
    with pytest.raises(ModelError, match="ended before"):
        ask(OpenAIChat("m", server.url, api="responses"), "Hi", on_token=len)


def test_a_paused_turn_is_continued(server, ask, on_token):
    last = Say("Sunny.", signature="two")
    server.script(PAUSED, PAUSED, last)
    reply = ask(AnthropicChat("m", server.url), "Hi", on_token=on_token)
    assert reply == ChatReply("Searching. Searching. Sunny.", Usage(21, 9), (), "served")
    assert server.requests[2].body["messages"][1:] == [{"role": "assistant", "content": anthropic_content(PAUSED) * 2}]
    assert reply.provider_data["turn"]["content"] == anthropic_content(PAUSED) * 2 + anthropic_content(last)


def test_a_turn_that_stays_paused_is_an_error(server):
    server.otherwise = PAUSED
    with pytest.raises(ModelError, match="still paused after 10"):
        AnthropicChat("m", server.url)("Hi")
    assert len(server.requests) == 11
