"""What is particular to the OpenAI Agents SDK."""

import asyncio

import agents
import pytest
from agents import Agent, GuardrailFunctionOutput, ToolGuardrailFunctionOutput, function_tool, handoff
from agents.sandbox import SandboxAgent
from agents.testing import ScriptedModel, assistant_message, function_call

from integrations.adapters.frameworks import LOOK_UP, TICKET, OpenAiAgents, calls, refund, told
from perdure import Approve, InvalidWorkflow, RunFailed, Workflow
from perdure.integrations.openai_agents import durable
from support.chat_server import Say


@pytest.fixture
def framework(server):
    return OpenAiAgents(server)


def through_a_pause(store, step, answer=True):
    workflow = Workflow("desk", step, store=store)
    (question,) = workflow.run(TICKET, run_id="r").pending
    question.complete(answer)
    return workflow.resume("r")


@pytest.mark.parametrize("form", ["agent", "handoff", "handmade"])
def test_the_agents_behind_handoffs_are_recorded(framework, server, shop, store, form):
    notified = []
    billing = framework.agent([shop.look_up], [shop.refund], name="billing")

    async def choose(context, arguments):
        return billing

    link = {
        "agent": billing,
        "handoff": handoff(billing, on_handoff=lambda context: notified.append("billing")),
        "handmade": agents.Handoff("transfer_to_billing", "", {}, choose, "billing"),
    }[form]
    triage = framework.agent(name="Triage / first line", handoffs=[link])
    billing.handoffs.append(triage)
    server.script(calls(("transfer_to_billing", {})), calls(LOOK_UP), calls(refund(7, 40)))
    server.script(calls(("transfer_to_triage___first_line", {})), "Done.")
    run = through_a_pause(store, framework.step(triage))
    assert (run.output, shop.done, len(server.requests)) == ("Done.", [("look_up", 7), ("refund", 7, 40)], 5)
    assert notified == ["billing"] * (form == "handoff") and run.history[-1].path == "Triage_first_line"


@pytest.mark.parametrize("streams", [False, True])
def test_a_named_model_gets_the_same_requests_as_without_perdure(framework, server, shop, store, streams):
    def script():
        server.script(Say("Looking.", calls(LOOK_UP).calls, signature="sealed"), calls(refund(7, 40)), "Done.")

    async def plain():
        options = {"run_config": config()}
        state = (result := await agents.Runner.run(agent, "Help with order 7", **options)).to_state()
        state.approve(result.interruptions[0])
        await agents.Runner.run(agent, state, **options)

    def config():
        return agents.RunConfig(model_provider=agents.OpenAIProvider(openai_client=framework.client()))

    agent = framework.agent([shop.look_up], [shop.refund], model="gpt-5", model_settings=agents.ModelSettings())
    script()
    asyncio.run(plain())
    script()
    step = framework.step(agent, run_options=lambda: {"run_config": config()})
    workflow = Workflow("desk", step, store=store, publish=["token"] * streams)
    workflow.run(TICKET, run_id="r").pending[0].complete(True)
    assert workflow.resume("r").usage_by_model.keys() == {"gpt-5"}
    bodies = [{key: value for key, value in each.body.items() if key != "stream"} for each in server.requests]
    assert bodies[3:] == bodies[:3] and "sealed" in str(bodies[-1])


def test_a_stream_that_is_cut_off_is_not_recorded_as_a_reply(framework, server, store):
    server.script(Say("It is", finish="length"))
    agent = framework.agent(model=agents.OpenAIResponsesModel("small", framework.client()))
    with pytest.raises(RunFailed, match=r"ModelBehaviorError.*incomplete") as raised:
        Workflow("desk", framework.step(agent), store=store, publish=["token"]).run(TICKET)
    assert [each.status for each in raised.value.run.checkpoints] == ["failed"]


def test_the_sdks_own_scripted_model_streams(store):
    agent = Agent("clerk", model=ScriptedModel([[assistant_message("Hello.")]]))
    events = list(Workflow("desk", durable(agent, "?"), store=store).stream())
    assert "".join(event.data for event in events if event.kind == "token") == events[-1].data.output == "Hello."


def test_a_timeout_and_an_error_that_the_model_was_told_of_are_recorded(framework, server, shop, store):
    entered = []

    @function_tool(timeout=0.01)
    async def slow() -> str:
        entered.append("slow")
        await asyncio.Event().wait()

    @function_tool
    def broken() -> str:
        entered.append("broken")
        raise OSError("down")

    server.script(calls(("slow", {})), calls(("broken", {})), calls(refund(7, 40)), "Done.")
    through_a_pause(store, framework.step(framework.agent([slow, broken], [shop.refund])))
    assert entered == ["slow", "broken"] and "timed out" in told(server)[0] and "error" in told(server)[1]


def test_a_result_that_cannot_be_stored_reaches_the_model_as_its_text(framework, server, shop, store):
    class Row:
        def __str__(self):
            return "a kettle"

    server.script(calls(("find", {})), calls(refund(7, 40)), "Done.")
    find = function_tool(lambda: Row(), name_override="find")
    through_a_pause(store, framework.step(framework.agent([find], [shop.refund])))
    assert told(server) == ["a kettle", "paid 40"]


def test_rules_and_guardrails_decide_once_and_see_a_persons_arguments(framework, server, shop, store):
    seen = []

    async def is_large(context, arguments, call_id):
        seen.append("rule")
        return len(seen) == 2

    @agents.input_guardrail(run_in_parallel=False)
    def on_topic(context, agent, input):
        seen.append("input")
        return GuardrailFunctionOutput(None, False)

    @agents.tool_input_guardrail
    def at_most_100(data):
        is_over = '"amount": 500' in data.context.tool_arguments
        return (
            ToolGuardrailFunctionOutput.reject_content("too much") if is_over else ToolGuardrailFunctionOutput.allow()
        )

    tool = function_tool(shop.refund, needs_approval=is_large, tool_input_guardrails=[at_most_100])
    server.script(calls(refund(7, 40)), "Done.")
    step = framework.step(framework.agent([tool], input_guardrails=[on_topic]))
    through_a_pause(store, step, Approve({"order": 7, "amount": 500}))
    assert (seen, shop.done, told(server)) == (["input", "rule"], [], ["too much"])


def test_arguments_that_validation_would_change_still_need_approval(framework, server, shop, store):
    async def is_large(context, arguments, call_id):
        return arguments["amount"] == 1000

    server.script(calls(refund(7, "1000")))
    step = framework.step(framework.agent([function_tool(shop.refund, needs_approval=is_large)]))
    assert Workflow("desk", step, store=store).run(TICKET).pending and not shop.done


def test_what_cannot_be_recorded_is_refused_by_name(framework, server, shop, store):
    with pytest.raises(InvalidWorkflow, match=r"has a LocalShellTool.*function_tool"):
        durable(Agent("clerk", tools=[agents.LocalShellTool(lambda request: "")]), "?")
    step = framework.step(framework.agent(), run_options={"session": agents.SQLiteSession("a")})
    with pytest.raises(RunFailed, match="cannot have 'session'"):
        Workflow("desk", step, store=store).run(TICKET)

    server.script(calls(("billing", {"input": "?"})), calls(refund(7, 40)))
    billing = framework.agent(gated=[shop.refund]).as_tool("billing", "Pays.")
    with pytest.raises(RunFailed, match=r"behind the tool 'billing' asks for approval of 'refund'.*hand off"):
        framework.workflow(store, [billing]).run(TICKET)
    assert not shop.done
    with pytest.raises(InvalidWorkflow, match="is a SandboxAgent"):
        durable(SandboxAgent(name="coder"), "?")


def test_a_request_that_the_sdk_has_timed_out_and_repeated_is_not_made_again(framework, shop, store):
    class Stalling(ScriptedModel):
        requests = 0

        async def get_response(self, *arguments, **options):
            self.requests += 1
            if self.requests == 2:
                await asyncio.Event().wait()
            return await super().get_response(*arguments, **options)

    asked = [[function_call(name, arguments, call_id=name)] for name, arguments in (LOOK_UP, refund(7, 40))]
    model = Stalling([*asked, [assistant_message("Done.")]])
    retry = agents.ModelRetrySettings(max_retries=1, backoff={"initial_delay": 0}, policy=lambda context: True)
    settings = agents.ModelSettings(timeout=2, retry=retry)
    agent = framework.agent([shop.look_up], [shop.refund], model=model, model_settings=settings)
    run = through_a_pause(store, framework.step(agent))
    assert (run.output, model.requests, len(shop.done)) == ("Done.", 4, 2)


def test_a_guardrail_that_has_tripped_judges_again_when_the_run_is_resumed(framework, server, store):
    trips = [True]
    guardrail = agents.input_guardrail(run_in_parallel=False)(lambda *_: GuardrailFunctionOutput(None, bool(trips)))
    server.script("Done.")
    options = {"run_config": {"input_guardrails": [guardrail]}}
    step = framework.step(framework.agent(input_guardrails=[guardrail]), run_options=options)
    with pytest.raises(RunFailed, match="Tripwire"):
        Workflow("desk", step, store=store).run(TICKET, run_id="r")
    trips.clear()
    assert Workflow("desk", step, store=store).resume("r").output == "Done."


def test_a_result_that_is_the_output_stays_as_it_is_after_a_change_of_arguments(framework, server, shop, store):
    server.script(calls(refund(7, 40)))
    step = framework.step(framework.agent(gated=[shop.refund], tool_use_behavior="stop_on_first_tool"))
    assert through_a_pause(store, step, Approve({"order": 7, "amount": 5})).output == "paid 5"
