import functools
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import wrapt

from perdure import (
    InvalidWorkflow,
    LlmAgent,
    Retry,
    RunFailed,
    agent,
    human,
    supervisor,
    tool,
)
from perdure.testing import ScriptedModel
from support.agents import flow, use, using
from support.decorators import retried, traced


def anonymous(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def positional(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


class Counted:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, *args, **kwargs):
        return self.__wrapped__(*args, **kwargs)


class Holder:
    def __init__(self, function):
        self.function = function

    def __call__(self, *args, **kwargs):
        return self.function(*args, **kwargs)


@wrapt.decorator
def proxied(function, instance, args, kwargs):
    traced.calls += 1
    return function(*args, **kwargs)


WRAPPERS = {
    "wraps": traced,
    "tenacity": retried,
    "partial": partial,
    "cache": functools.cache,
    "class": Counted,
    "wrapt": proxied,
    "positional": positional,
    "stacked": lambda function: traced(partial(retried(function))),
}


@pytest.fixture(params=WRAPPERS)
def wrap(request):
    return WRAPPERS[request.param]


def test_an_agents_options_survive_wrapping(wrap):
    undone, tries = [], iter([0, 0, 1])

    @agent(name="book", output_key="seat", retry=Retry(backoff=0), compensate=lambda seat: undone.append(seat))
    def reserve(row):
        return row // next(tries)

    skipped = agent(lambda absent: 1, name="skipped", optional=True)
    workflow = flow(wrap(reserve), wrap(skipped), human("ok", prompt="?"))
    run = workflow.run({"row": 7}, run_id="r")
    assert (run.scope["seat"], run.history[-3].name, run.history[-2].status) == (7, "book", "skipped")
    workflow.store.cancel("r")
    assert (workflow.resume("r").status, undone) == ("cancelled", [7])


@pytest.mark.parametrize("answer", [True, False])
@pytest.mark.parametrize("again", [lambda function: function, tool, tool(timeout=30)], ids=["bare", "tool", "options"])
def test_an_approval_survives_wrapping(wrap, again, answer):
    paid = []

    @tool(approval=True, name="pay_back")
    def refund(amount: int):
        paid.append(amount)

    workflow = using([again(wrap(refund))], use("pay_back", amount=40))
    (question,) = workflow.run(run_id="r").pending
    assert not paid
    question.complete(answer)
    assert (workflow.resume("r").status, paid) == ("completed", [40] * answer)


@pytest.mark.parametrize("wrapper", [traced, proxied])
def test_the_wrapper_runs(wrapper):
    calls = traced.calls
    flow(wrapper(agent(lambda: 1))).run()
    using([wrapper(tool(lambda: 1, name="t"))], use("t")).run()
    assert traced.calls == calls + 2


def test_given_options_replace_inherited_ones():
    inner = agent(lambda: 1, name="one", output_key="inner")
    assert flow(agent(traced(inner), output_key="outer"), agent(inner, name="two", output_key=None)).run().scope == {
        "outer": 1
    }


def test_a_run_that_knows_a_wrapped_agent_by_its_functions_name_goes_on(store):
    calls = []

    def write():
        calls.append(1)

    flow(write, human("ok", prompt="?"), store=store).run(run_id="r").pending[0].complete(True)
    wrapped = traced(agent(write, name="draft"))
    assert (flow(wrapped, human("ok", prompt="?"), store=store).resume("r").status, calls) == ("completed", [1])
    assert [record.name for record in flow(write, wrapped).run().history] == ["write", "draft"]


@tool(approval=True)
def refund(amount: int):
    raise AssertionError("nobody has approved")


class Till:
    @tool(approval=True)
    def refund(self, amount: int):
        raise AssertionError("nobody has approved")

    def refund_all(self, amounts: list[int]):
        return list(ThreadPoolExecutor().map(self.refund, amounts))


@pytest.mark.parametrize(
    "build",
    [
        lambda: using([anonymous(refund)]),
        lambda: using([Holder(refund)]),
        lambda: using([anonymous(anonymous(traced(refund)))]),
        lambda: tool(lambda amount: refund(amount), name="pay"),
        lambda: using([Till().refund_all]),
        lambda: flow((lambda fn: lambda ticket: fn(ticket))(agent(lambda ticket: 1, output_key="x"))),
        lambda: tool(partial(lambda action, amount: action(amount), refund), name="t"),
        lambda: agent(refund),
        lambda: flow(traced(refund)),
        lambda: supervisor(ScriptedModel(), partial(refund, amount=1)),
        lambda: flow(anonymous(agent(lambda: 1, compensate=lambda result: None))),
        lambda: flow(Holder(agent(lambda: 1, output_key="x"))),
        lambda: flow(traced(LlmAgent("a", ScriptedModel(), "?"))),
    ],
)
def test_a_wrapper_that_would_lose_an_option_is_refused(build):
    with pytest.raises(InvalidWorkflow, match=r"approval|functools\.wraps|cannot be wrapped"):
        build()


@pytest.mark.parametrize("on_thread", [False, True])
def test_a_call_that_could_not_be_foreseen_does_not_skip_the_approval(on_thread):
    actions = {"refund": refund}

    def act(action: str):
        return ThreadPoolExecutor().submit(actions[action], 1).result() if on_thread else actions[action](1)

    with pytest.raises(RunFailed, match="whose approval nobody would be asked for"):
        using([act], use("act", action="refund")).run()


def test_a_tool_with_its_own_approval_may_call_another():
    inner = tool(lambda: "paid", name="inner", approval=True)
    workflow = using([tool(lambda: inner(), name="outer", approval=True)], use("outer"))
    workflow.run(run_id="r").pending[0].complete(True)
    assert workflow.resume("r").output == inner() == "paid"


def test_a_tool_may_name_another():
    assert using([tool(lambda: refund.name, name="help")], use("help")).run().output == "refund"


def test_an_approval_outlasts_a_rename_and_a_call_that_no_longer_fits_goes_back_to_the_model(store):
    def pay(tenant: str, amount: int):
        return f"{tenant} {amount}"

    def finish(run_id, renamed):
        replies = [use("pay", tenant="acme", amount=1)]
        using([tool(pay, approval=True)], *replies, store=store).run(run_id=run_id).pending[0].complete(True)
        return using([renamed], store=store).resume(run_id).output

    assert finish("a", tool(partial(pay, tenant="acme"), name="new", renamed_from="pay", approval=True)) == "acme 1"
    assert finish("b", tool(partial(pay, tenant="other"), approval=True)).startswith("Error")


def test_what_partial_binds_holds_for_undoing_too():
    undone = []
    book = agent(lambda tenant: "seat", name="book", compensate=lambda seat, tenant: undone.append(tenant))
    workflow = flow(partial(book, tenant="acme"), human("ok", prompt="?"))
    workflow.run({"tenant": "other"}, run_id="r")
    workflow.store.cancel("r")
    assert (workflow.resume("r").status, undone) == ("cancelled", ["acme"])


def test_the_answer_to_a_tools_own_question_is_no_approval():
    rule = [False]
    wire = tool(lambda ctx: ctx.ask("wire", "Send a receipt?", bool), name="wire", approval=lambda arguments: rule[0])
    workflow = using([wire], use("wire"))
    workflow.run(run_id="r").pending[0].complete(True)
    rule[0] = True
    assert workflow.resume("r").pending[0].prompt.startswith("Allow wire")


def test_a_refusal_stands_when_the_rule_changes():
    rule, paid = [True], []
    workflow = using([tool(lambda: paid.append(1), name="pay", approval=lambda arguments: rule[0])], use("pay"))
    workflow.run(run_id="r").pending[0].complete(False)
    rule[0] = False
    assert "declined" in workflow.resume("r").output and not paid


def test_the_approval_rule_sees_what_partial_binds():
    pay = tool(lambda amount, note: "paid", name="pay", approval=lambda arguments: arguments.get("amount", 0) > 20)
    (question,) = using([partial(pay, 999)], use("pay", note="hi")).run().pending
    assert question.data["arguments"] == {"note": "hi"}
