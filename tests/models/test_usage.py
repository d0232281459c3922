"""Every billed reply is counted, once."""

import asyncio
from dataclasses import replace

import pytest

from perdure import (
    AnthropicChat,
    BudgetExceeded,
    ChatReply,
    LlmAgent,
    OpenAIChat,
    ReplyCutOff,
    Retry,
    RunFailed,
    Usage,
)
from support.agents import flow
from support.chat_formats import anthropic_body, chat_body
from support.chat_server import Raw, Say, hang_up, hold
from support.processes import eventually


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
    with pytest.raises(RunFailed, match="ended before"):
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


def test_a_reply_that_a_function_passes_on_is_counted_once(client, server, call):
    def relay(messages):
        return replace(client().chat(messages), text="Changed")

    server.otherwise = "Yes"
    steps = (LlmAgent(name, relay, "?") for name in "ab")
    assert call(flow(*steps, token_budget=11).run).usage == Usage(14, 6)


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
