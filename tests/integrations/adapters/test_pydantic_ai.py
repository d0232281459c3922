"""What is particular to Pydantic AI, and its own conformance suite for engines."""

import asyncio
import itertools

import pytest
from pydantic_ai import (
    AbstractToolset,
    Agent,
    ApprovalRequired,
    CallDeferred,
    FunctionToolset,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    ToolDefinition,
    ToolsetTool,
    UsageLimits,
)
from pydantic_ai.capabilities import AbstractCapability, HandleDeferredToolCalls, Toolset
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as AutomaticModel
from pydantic_ai.toolsets import DynamicToolset
from pydantic_core import SchemaValidator, core_schema

from integrations.adapters.frameworks import LOOK_UP, TICKET, PydanticAi, Verdict, calls, refund, told
from perdure import Approve, Retry, RunFailed, Workflow, WorkflowChanged, human
from perdure.integrations.pydantic_ai import durable
from perdure.integrations.pydantic_ai._durability import Durability
from perdure.testing import Clock
from support.chat_server import Raw
from support.stores import DictStore


@pytest.fixture
def framework(server):
    return PydanticAi(server)


class Placeholder(AbstractCapability):
    """The suite puts the engine's capability on its agents. Ours is added to each run, so this takes its place."""

    engine_spec = Durability.engine_spec


class Engine:
    """A recovery is a new store with the start of the first run's journal, which is what a crash leaves."""

    name = "Perdure"

    def __init__(self):
        self.runs = []

    def durability(self):
        return Placeholder()

    async def run(self, agent, prompt):
        return await self.enter(durable(agent, prompt), DictStore())

    async def recover(self, run, *, after=None):
        step, journal = self.runs[int(run.id)]
        for length in itertools.count(1):
            (store := DictStore()).journals["r"] = journal[:length]
            if len(store.get("r").checkpoints) >= (len(run.units) if after is None else after):
                assert not store.get("r").history
                with Clock() as clock:
                    # The lease of the first run's owner has to end.
                    clock.advance(60)
                    return await self.enter(step, store)

    async def enter(self, step, store):
        try:
            run = await Workflow("suite", step, store=store).arun(run_id="r")
            output = run.output
        except RunFailed as failure:
            run, output = failure.run, failure.__cause__
        self.runs.append((step, store.journals["r"]))
        units, failed = ([c.name for c in run.checkpoints if c.status == status] for status in ("completed", "failed"))
        return EngineRun(str(len(self.runs) - 1), output, units, failed=failed)


class TestConformance(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, monkeypatch):
        monkeypatch.setenv("PYDANTIC_AI_REQUIRE_CONFORMANCE_EXTRAS", "1")
        return Engine()


class Handmade(AbstractToolset):
    id = None

    def __init__(self, function):
        self.function = function

    async def get_tools(self, ctx):
        anything = SchemaValidator(core_schema.any_schema())
        definition = ToolDefinition(name="look_up")
        return {"look_up": ToolsetTool(toolset=self, tool_def=definition, max_retries=0, args_validator=anything)}

    async def call_tool(self, name, tool_args, ctx, tool):
        return self.function(**tool_args)


@pytest.mark.parametrize(
    "toolset",
    [
        lambda tool: FunctionToolset([tool]),
        lambda tool: FunctionToolset([tool], id="shop"),
        lambda tool: FunctionToolset([tool]).filtered(lambda ctx, definition: True),
        lambda tool: DynamicToolset(lambda ctx: FunctionToolset([tool])),
        Handmade,
    ],
    ids=["unnamed", "named", "wrapped", "dynamic", "handmade"],
)
@pytest.mark.parametrize("given_to", ["agent", "run"])
def test_any_toolset_is_recorded(framework, server, shop, store, toolset, given_to):
    server.script(calls(LOOK_UP), calls(refund(7, 40)), "Done.")
    toolsets = {given_to: {"toolsets": [toolset(shop.look_up)]}}
    agent = framework.agent(gated=[shop.refund], **toolsets.get("agent", {}))
    workflow = Workflow("desk", framework.step(agent, run_options=toolsets.get("run")), store=store)
    workflow.run(TICKET, run_id="r").pending[0].complete(True)
    assert (workflow.resume("r").output, shop.done) == ("Done.", [("look_up", 7), ("refund", 7, 40)])


def test_a_tool_may_ask_for_approval_itself_and_a_model_may_use_one_id_again(framework, server, store):
    entered = []

    def refund_(ctx: RunContext, amount: int) -> str:
        entered.append((amount, ctx.tool_call_approved))
        if amount > 10 and not ctx.tool_call_approved:
            raise ApprovalRequired
        return f"paid {amount}"

    server.script(*(calls(("refund_", {"amount": amount}, "same")) for amount in (40, 5, 40)), "Done.")
    workflow = framework.workflow(store, [refund_])
    workflow.run(TICKET, run_id="r").pending[0].complete(True)
    workflow.resume("r").pending[0].complete(Approve({"amount": 30}))
    assert workflow.resume("r").output == "Done."
    assert entered == [(40, False), (40, True), (5, False), (40, False), (30, True)]


def test_an_external_tool_asks_for_its_result_and_the_agents_own_handler_comes_first(framework, server, shop, store):
    def measure(room: str) -> str:
        raise CallDeferred

    server.script(calls(("measure", {"room": "hall"}), refund(7, 40)), "Done.")
    own = HandleDeferredToolCalls(lambda ctx, requests: requests.build_results(approve_all=True))
    workflow = Workflow("w", framework.step(framework.agent([measure], [shop.refund], capabilities=[own])), store=store)
    (question,) = workflow.run(TICKET, run_id="r").pending
    assert question.data["arguments"] == {"room": "hall"}
    question.complete("12 square metres")
    assert workflow.resume("r").output == "Done." and sorted(told(server)) == ["12 square metres", "paid 40"]


def test_a_failure_that_the_model_was_told_of_is_not_tried_again_by_a_later_attempt(framework, server, store):
    outcomes = [OSError("declined"), "charged", "charged twice"]

    def charge() -> str:
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    class Tolerant(AbstractCapability):
        async def on_tool_execute_error(self, ctx, *, error, **_):
            return f"{type(error).__name__}: {error}"

    server.script(calls(("charge", {}, "a")), calls(("charge", {}, "b")), Raw(503), "Done.")
    step = framework.step(framework.agent([charge], capabilities=[Tolerant()]), retry=Retry(2, backoff=0))
    assert Workflow("desk", step, store=store).run(TICKET).output == "Done."
    assert (told(server), outcomes) == (["OSError: declined", "charged"], ["charged twice"])


def test_run_options_give_a_model_and_limits(framework, server, shop, store):
    server.script(calls(LOOK_UP))
    options = {"model": framework.model(), "usage_limits": UsageLimits(request_limit=1)}
    with pytest.raises(RunFailed, match="UsageLimitExceeded"):
        Workflow("desk", durable(Agent(tools=[shop.look_up]), "?", run_options=options), store=store).run()
    assert shop.done == [("look_up", 7)]


def test_an_overridden_model_is_recorded_too(framework, server, shop, store):
    agent = framework.agent([shop.look_up])
    workflow = Workflow("desk", framework.step(agent), human("ok", prompt="?"), store=store)
    with agent.override(model=AutomaticModel()):
        run = workflow.run(TICKET)
    assert not server.requests and [each.name for each in run.checkpoints].count("model[2]") == 1


def test_a_toolset_that_comes_too_late_to_be_recorded_is_refused(framework, shop, store):
    late = {"capabilities": [Toolset(FunctionToolset([shop.look_up], id="shop"))]}
    with pytest.raises(RunFailed, match=r"'shop'.* cannot be recorded; give it"):
        framework.workflow(store, step={"run_options": late}).run(TICKET)


def test_an_output_tool_gives_the_result_and_a_decorated_toolset_is_recorded(framework, server, shop, store):
    agent = Agent(framework.model(), output_type=Verdict)
    agent.tool_plain(requires_approval=True)(shop.refund)
    agent.toolset(lambda ctx: FunctionToolset([shop.look_up]))
    server.script(calls(LOOK_UP), calls(refund(7, 40)), calls(("final_result", {"amount": 40, "reason": "late"})))
    workflow = Workflow("desk", framework.step(agent), store=store, publish=["token"])
    workflow.run(TICKET, run_id="r").pending[0].complete(True)
    assert (workflow.resume("r").output, len(shop.done)) == (Verdict(amount=40, reason="late"), 2)


def test_a_tool_that_a_hook_has_given_up_is_not_run_again(framework, server, shop, store):
    entered, deadlines = [], []

    async def slow() -> str:
        entered.append("slow")
        deadlines[-1].reschedule(0)
        await asyncio.Event().wait()

    class Impatient(AbstractCapability):
        async def wrap_tool_execute(self, ctx, *, call, args, handler, **_):
            try:
                async with asyncio.timeout(None) as deadline:
                    deadlines.append(deadline)
                    return await handler(args)
            except TimeoutError:
                return "too slow"

    server.script(calls(("slow", {})), calls(refund(7, 40)), "Done.")
    agent = framework.agent([slow], [shop.refund], capabilities=[Impatient()])
    workflow = Workflow("desk", framework.step(agent), store=store)
    workflow.run(TICKET, run_id="r").pending[0].complete(True)
    workflow.resume("r")
    assert (entered, told(server)) == (["slow"], ["too slow", "paid 40"])


def test_a_run_whose_tool_has_used_up_its_retries_goes_on_after_the_outage(framework, server, store):
    outage = [True]

    def pay() -> str:
        if outage:
            raise ModelRetry("the bank is down")
        return "paid"

    server.script(calls(("pay", {}, "a")), calls(("pay", {}, "b")), "Done.")
    workflow = framework.workflow(store, [pay])
    with pytest.raises(RunFailed, match="max retries"):
        workflow.run(TICKET, run_id="r")
    outage.clear()
    assert (workflow.resume("r").output, told(server)[-1]) == ("Done.", "paid")


def test_an_output_that_was_sent_back_stays_sent_back(framework, server, shop, store):
    agent, judged = framework.agent(gated=[shop.refund]), []

    @agent.output_validator
    def is_paid(text):
        judged.append(text)
        if not shop.done:
            raise ModelRetry("pay first")
        return text

    server.script("Closed.", calls(refund(1, 10, "a")), calls(refund(2, 20, "b")), "Paid.")
    workflow = Workflow("desk", framework.step(agent), store=store)
    workflow.run(TICKET, run_id="r").pending[0].complete(True)
    workflow.resume("r").pending[0].complete(True)
    assert (workflow.resume("r").output, judged, len(shop.done)) == ("Paid.", ["Closed.", "Paid."], 2)


def test_an_agent_that_now_ends_before_its_recorded_replies_is_refused(framework, server, shop, store):
    class Strict(AbstractCapability):
        async def after_model_request(self, ctx, *, response, **_):
            if response.text == "Closed.":
                raise ModelRetry("pay first")
            return response

    def workflow(*capabilities):
        return Workflow("w", framework.step(framework.agent([], [shop.refund], capabilities=capabilities)), store=store)

    server.script("Closed.", calls(refund(7, 40)))
    workflow(Strict()).run(TICKET, run_id="r").pending[0].complete(True)
    with pytest.raises(WorkflowChanged, match="ends before the last recorded reply"):
        workflow().resume("r")


def test_a_model_that_cannot_stream_sends_its_reply_whole(store):
    agent = Agent(FunctionModel(lambda messages, info: ModelResponse([TextPart("Hello.")])))
    events = Workflow("desk", durable(agent, "?"), store=store).stream()
    assert [event.data for event in events if event.kind == "token"] == ["Hello."]
