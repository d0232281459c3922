"""The two adapters that enter their agent again from its top, and give it the recorded results."""

import asyncio
import itertools
import threading
from dataclasses import dataclass, field

import agents
import psutil
import pydantic_ai
import pytest
from agents.mcp import MCPServerStdio, MCPServerStreamableHttp
from pydantic_ai.mcp import MCPToolset

from integrations.adapters.frameworks import LOOK_UP, TICKET, OpenAiAgents, PydanticAi, calls, recorded, refund, told
from llm.mcp_server import PLAIN_COMMAND, Web
from perdure import Reject, Retry, Usage, Workflow, WorkflowChanged
from perdure.adapters import adapter
from support.processes import eventually


@pytest.fixture(params=[PydanticAi, OpenAiAgents])
def framework(request, server):
    return request.param(server)


def test_calls_are_recorded_under_names_that_later_releases_must_find(framework, server, shop, any_store):
    server.script(calls(LOOK_UP), calls(refund(7, 40, "pay")), "Done.")
    workflow = framework.workflow(any_store, [shop.look_up], [shop.refund])
    (question,) = workflow.run(TICKET, run_id="r").pending
    question.complete(True)
    run = workflow.resume("r")
    assert question.id == "refund[2][pay]"
    names = ["model[1]", "look_up[1][call_look_up_0]", "model[2]", "refund[2][pay]", "model[3]"]
    assert recorded(run) == names + ["output check[3]"] * isinstance(framework, PydanticAi)
    assert run.checkpoints[3].result["arguments"] == {"order": 7, "amount": 40}


def test_a_rejection_counts_although_the_tool_no_longer_needs_approval(framework, server, shop, store):
    server.script(calls(refund(7, 40)), "Not paid.")
    framework.workflow(store, gated=[shop.refund]).run(TICKET, run_id="r").pending[0].complete(Reject("no"))
    changed = framework.workflow(store, [shop.refund])
    if isinstance(framework, OpenAiAgents):
        with pytest.raises(WorkflowChanged, match=r"no longer asks 'refund\[1\]"):
            changed.resume("r")
        changed = framework.workflow(store, gated=[shop.refund])
    assert (changed.resume("r").output, shop.done) == ("Not paid.", [])


def test_a_tool_that_has_run_is_not_asked_about_afterwards(framework, server, shop, store):
    server.script(calls(LOOK_UP), calls(refund(7, 40)), "Done.")
    framework.workflow(store, [shop.look_up], [shop.refund]).run(TICKET, run_id="r").pending[0].complete(True)
    run = framework.workflow(store, gated=[shop.look_up, shop.refund]).resume("r")
    assert (run.output, shop.done) == ("Done.", [("look_up", 7), ("refund", 7, 40)])


def test_an_agent_that_leaves_the_recorded_path_is_refused_and_its_run_is_kept(framework, server, shop, store):
    def look_up(order: list[int]) -> str:
        """It now refuses the recorded arguments, or else is not called at all."""
        raise AssertionError

    server.script(calls(LOOK_UP), calls(refund(7, 40)), "Done.")
    workflow = framework.workflow(store, [shop.look_up], [shop.refund])
    workflow.run(TICKET, run_id="r").pending[0].complete(True)
    lenient = {"run_options": {"run_config": {"tool_not_found_behavior": "return_error_to_model"}}}
    tools, step = ([look_up], {}) if isinstance(framework, PydanticAi) else ([], lenient)
    with pytest.raises(WorkflowChanged, match=r"no longer makes the recorded call 'look_up\[1\].*Restore the agent"):
        framework.workflow(store, tools, [shop.refund], step=step).resume("r")
    assert store.get("r").status != "failed" and len(server.requests) == 2
    assert workflow.resume("r").output == "Done."


@dataclass
class Case:
    customer: str
    seat: str = ""
    notes: list = field(default_factory=list)
    client: object = field(default_factory=object)


def test_what_tools_change_in_the_runs_own_state_is_there_after_a_pause(framework, server, shop, store):
    is_pydantic = isinstance(framework, PydanticAi)
    context_type, attribute = (pydantic_ai.RunContext, "deps") if is_pydantic else (agents.RunContextWrapper, "context")

    async def choose(ctx: context_type[Case], seat: str) -> str:
        """Chooses a seat."""
        case = getattr(ctx, attribute)
        case.seat = seat
        case.notes.append(seat)
        return "chosen"

    def book(ctx: context_type[Case]) -> str:
        """Books it."""
        case = getattr(ctx, attribute)
        return f"{case.customer} {case.seat} {case.notes}"

    server.script(calls(("choose", {"seat": "1A"}), ("choose", {"seat": "2B"})), calls(("book", {})), "Done.")
    step = {"run_options": lambda customer: {attribute: Case(customer)}}
    workflow = framework.workflow(store, [choose], [book], step=step)
    workflow.run(TICKET | {"customer": "C-1"}, run_id="r").pending[0].complete(True)
    workflow.resume("r")
    assert told(server)[-1] == "C-1 2B ['1A', '2B']"


@pytest.mark.parametrize("given_to", ["workflow", "every run"])
def test_shared_deps_reach_tools_and_are_never_stored(framework, server, store, caplog, given_to):
    is_pydantic = isinstance(framework, PydanticAi)

    def log_in(ctx: pydantic_ai.RunContext if is_pydantic else agents.RunContextWrapper) -> str:
        """Logs in."""
        (ctx.deps if is_pydantic else ctx.context)["token"] = "sesame"
        return "in"

    server.script(calls(("log_in", {})), "Done.")
    deps = {}
    static = {"step": {"run_options": {"deps" if is_pydantic else "context": deps}}}
    run = framework.workflow(store, [log_in], **{"deps": deps} if given_to == "workflow" else static).run(TICKET)
    assert "has set 'token' in its deps or context, which is lost" in caplog.text
    assert deps == {"token": "sesame"} and "sesame" not in str([each.result for each in run.checkpoints])


def test_an_agent_inside_a_tool_is_one_call_whose_tokens_count(framework, server, shop, store):
    inner = framework.agent()

    async def consult(ctx: pydantic_ai.RunContext, input: str) -> str:
        """Asks a colleague."""
        return (await inner.run(input, usage=ctx.usage)).output

    tool = consult if isinstance(framework, PydanticAi) else inner.as_tool("consult", "Asks a colleague.")
    server.script(calls(("consult", {"input": "?"})), "Pay it.", calls(refund(7, 40)), "Done.")
    workflow = framework.workflow(store, [tool], [shop.refund])
    workflow.run(TICKET, run_id="r").pending[0].complete(True)
    run = workflow.resume("r")
    assert told(server) == ["Pay it.", "paid 40"]
    assert run.usage_by_model == {"small": Usage(21, 9), "other": Usage(7, 3)}


def test_mcp_tools_are_recorded_and_need_no_connecting(framework, server, shop, store):
    with Web(has_sessions=True) as web:
        web.shop.release.set()
        if isinstance(framework, PydanticAi):
            options = {"toolsets": [MCPToolset(web.url)]}
        else:
            options = {"mcp_servers": [MCPServerStreamableHttp({"url": web.url})]}
        server.script(calls(("hold", {})), calls(("add", {"a": 1, "b": 2})), calls(refund(7, 40)))
        server.script(calls(("add", {"a": 3, "b": 4}, "again")), "Done.")
        workflow = Workflow("desk", framework.step(framework.agent(gated=[shop.refund], **options)), store=store)
        workflow.run(TICKET, run_id="r").pending[0].complete(True)
        assert len(web.sessions) == 1
        assert workflow.resume("r").output == "Done."
    assert web.shop.seen["started"] == 1
    assert all(text in str(result) for text, result in zip(["released", "3", "paid", "7"], told(server), strict=True))


def test_an_mcp_tool_that_needs_approval_runs_in_a_process_that_ends_with_the_entry(server, store):
    mcp = MCPServerStdio({"command": PLAIN_COMMAND[0], "args": PLAIN_COMMAND[1:]}, require_approval="always")
    framework = OpenAiAgents(server)
    server.script(calls(("process_id", {})), "Done.")
    workflow = Workflow("desk", framework.step(framework.agent(mcp_servers=[mcp])), store=store)
    workflow.run(TICKET, run_id="r").pending[0].complete(True)
    result = workflow.resume("r").checkpoints[-2].result["result"]
    assert not psutil.pid_exists(int(result["text"])) and mcp.session is None


def test_a_change_is_made_again_although_the_state_begins_differently_each_time(framework, server, store):
    is_pydantic, starts = isinstance(framework, PydanticAi), itertools.count()
    context_type, attribute = (pydantic_ai.RunContext, "deps") if is_pydantic else (agents.RunContextWrapper, "context")

    async def add(ctx: context_type) -> str:
        """Adds to the cart."""
        getattr(ctx, attribute)["cart"].append("kettle")
        return "added"

    def pay(ctx: context_type) -> str:
        """Pays."""
        return str(getattr(ctx, attribute)["cart"])

    server.script(calls(("add", {})), calls(("pay", {})), "Done.")
    step = {"run_options": lambda: {attribute: {"cart": [next(starts)]}}}
    workflow = framework.workflow(store, [add], [pay], step=step)
    workflow.run(TICKET, run_id="r").pending[0].complete(True)
    workflow.resume("r")
    assert told(server)[-1] == "[0, 'kettle']"


@pytest.mark.parametrize("is_sync", [False, True])
def test_a_tool_that_fails_lets_its_siblings_finish_and_be_recorded(framework, server, store, is_sync):
    has_failed, charged = threading.Event(), []

    def flaky() -> str:
        """Fails once."""
        if not has_failed.is_set():
            raise OSError("down")
        return "up"

    def charge() -> str:
        """Goes on until the other tool's failure has been recorded."""
        charged.append(1)
        eventually(lambda: any(each.status == "failed" for each in store.get("r").checkpoints))
        has_failed.set()
        return "charged"

    async def acharge() -> str:
        """Does the same."""
        return await asyncio.to_thread(charge)

    tool = charge if is_sync else acharge
    server.script(calls((tool.__name__, {}), ("flaky", {})), "Done.")
    framework.workflow(store, [tool, flaky], step={"retry": Retry(2, backoff=0)}).run(TICKET, run_id="r")
    assert (charged, told(server)) == ([1], ["charged", "up"])


def test_a_tool_that_has_switched_itself_off_keeps_its_recorded_call(framework, server, shop, store):
    if isinstance(framework, PydanticAi):
        tool = pydantic_ai.Tool(shop.look_up, prepare=lambda ctx, definition: None if shop.done else definition)
    else:
        tool = agents.function_tool(shop.look_up, is_enabled=lambda context, agent: not shop.done)
    server.script(calls(LOOK_UP), calls(refund(7, 40)), "Done.")
    workflow = framework.workflow(store, [tool], [shop.refund])
    workflow.run(TICKET, run_id="r").pending[0].complete(True)
    assert workflow.resume("r").output == "Done."
    assert [len(request.body["tools"]) for request in server.requests] == [2, 1, 1]


def test_a_failed_verdict_whose_caller_has_gone_is_not_kept_for_the_next_attempt(store):
    verdicts = ["tripped", "passed"]

    async def run(recorder, given, options):
        async def judge():
            if verdicts[0] == "tripped":
                asyncio.get_running_loop().call_soon(judging.cancel)
            return verdicts.pop(0)

        judging = asyncio.create_task(recorder.once("guardrail", judge, lambda verdict: verdict == "tripped"))
        await asyncio.wait([judging])
        if judging.cancelled():
            raise OSError("another guardrail has tripped")
        return judging.result()

    assert Workflow("w", adapter(run, [], retry=Retry(2, backoff=0)), store=store).run().output == "passed"
