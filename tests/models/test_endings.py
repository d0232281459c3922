"""Only a finished reply is an answer, and every billed one is counted."""

import asyncio
import json
from dataclasses import replace

import pytest

from perdure import (
    AnthropicChat,
    BudgetExceeded,
    ChatReply,
    LlmAgent,
    ModelError,
    OpenAIChat,
    ReplyCutOff,
    Retry,
    RunFailed,
    Usage,
)
from support.agents import flow
from support.chat_formats import anthropic_body, anthropic_content, chat_body, responses_body, responses_output
from support.chat_server import Events, Raw, Say, hang_up, hold
from support.processes import eventually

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


def test_cut_off_replies_use_up_the_budget(client, server, store):
    server.otherwise = Say("The ref", finish="length", usage=(100, 400))
    asker = LlmAgent("a", client(), "?", retry=Retry(9, backoff=0, on=ReplyCutOff))
    with pytest.raises(RunFailed) as failure:
        flow(asker, store=store, token_budget=1000).run(run_id="r")
    assert isinstance(failure.value.__cause__, BudgetExceeded)
    assert (len(server.requests), store.get("r").usage_by_model) == (2, {"served": Usage(200, 800)})


def test_a_retried_request_is_counted_too(client, server):
    server.script(Say("The ref", finish="abort"), "Yes")
    run = flow(LlmAgent("a", client(), "?")).run()
    assert (run.output, run.usage) == ("Yes", Usage(14, 6))


def test_a_broken_stream_is_counted_as_far_as_it_was_billed(server, store):
    server.script(Say("one two", pieces=1, then=hang_up))
    with pytest.raises(RunFailed):
        list(flow(LlmAgent("a", AnthropicChat("m", server.url), "?"), store=store).stream(run_id="r"))
    assert store.get("r").usage == Usage(7, 1)


@pytest.mark.parametrize("mode", ["stream", "astream"])
def test_a_cancelled_stream_is_counted(server, store, mode):
    server.script(Say("one two", pieces=1, then=hold))
    workflow = flow(LlmAgent("a", AnthropicChat("m", server.url), "?"), store=store)

    def cancel_at_token(event):
        if event.kind == "token":
            store.cancel("r")

    async def consume():
        async for event in workflow.astream(run_id="r"):
            cancel_at_token(event)

    asyncio.run(consume()) if mode == "astream" else list(map(cancel_at_token, workflow.stream(run_id="r")))
    assert (store.get("r").status, store.get("r").usage) == ("cancelled", Usage(7, 1))


def test_what_was_billed_before_a_timeout_counts_against_the_next_attempt(server, call):
    def is_stopped_by_budget():
        server.replies.clear()
        server.script(Say("Hm", finish="pause_turn", usage=(900, 100)), hold, "Too late")
        asker = LlmAgent("a", AnthropicChat("m", server.url), "?", timeout=0.3, retry=Retry(2, backoff=0))
        with pytest.raises(RunFailed) as failure:
            call(flow(asker, token_budget=1000).run)
        return failure.value.run.usage == Usage(900, 100) and isinstance(failure.value.__cause__, BudgetExceeded)

    # On a busy machine, the time can run out before the first reply has come.
    eventually(is_stopped_by_budget)


def test_a_servers_own_iterations_are_counted_by_model(server):
    def iteration(kind, tokens, **more):
        return {"type": kind, "input_tokens": tokens, "output_tokens": 1, **more}

    iterations = [iteration("compaction", 500), iteration("message", 7), iteration("advisor_message", 90, model="wise")]
    usage = {"input_tokens": 7, "output_tokens": 3, "iterations": iterations}
    server.script(Raw(200, anthropic_body(Say("Yes")) | {"usage": usage}))
    run = flow(LlmAgent("a", AnthropicChat("m", server.url), "?")).run()
    assert run.usage_by_model == {"served": Usage(507, 4), "wise": Usage(90, 1)}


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


def test_an_item_that_is_announced_twice_is_one_call(server, ask):
    body = responses_body(Say("", [("a", "pay", "{}"), ("b", "pay", "{}")]))
    done = [{"type": "response.output_item.done", "item": item} for item in body["output"]]
    server.script(Events([*done, *done, {"type": "response.completed", "response": body}]))
    reply = ask(OpenAIChat("m", server.url, api="responses"), "Hi", on_token=len)
    assert [call.id for call in reply.tool_calls] == ["a", "b"]


def test_a_reply_that_a_function_passes_on_is_counted_once(client, server, call):
    def relay(messages):
        return replace(client().chat(messages), text="Changed")

    server.otherwise = "Yes"
    steps = (LlmAgent(name, relay, "?") for name in "ab")
    assert call(flow(*steps, token_budget=11).run).usage == Usage(14, 6)


def test_two_messages_of_a_response_stay_apart(server):
    server.script(Raw(200, responses_body(Say("1")) | {"output": responses_output(Say("1")) * 2}))
    assert OpenAIChat("m", server.url, api="responses")("Hi") == "1\n\n1"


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


def test_reasoning_that_only_the_total_holds_is_output(server):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 215}
    server.script(Raw(200, chat_body(Say("Yes")) | {"usage": usage}))
    assert OpenAIChat("m", server.url).chat("Hi").usage == Usage(10, 205)


def test_usage_by_model(any_store):
    def unnamed(messages):
        return ChatReply("?", Usage(1, 2))

    def named(messages):
        return ChatReply("?", Usage(10, 20), model="large")

    steps = (LlmAgent(f"a{number}", model, "?") for number, model in enumerate([named, unnamed, named]))
    run = any_store.get(flow(*steps, store=any_store).run().id)
    assert run.usage_by_model == {"large": Usage(20, 40), "unnamed": Usage(1, 2)}
    assert sum(run.usage_by_model.values()) == run.usage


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
