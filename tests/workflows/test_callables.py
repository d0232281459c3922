import asyncio
import functools
import inspect
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import pydantic
import pytest
import tenacity
import wrapt
from pydantic import Field

from perdure import (
    Context,
    Done,
    InvalidArgument,
    InvalidWorkflow,
    LlmAgent,
    Planner,
    Retry,
    RunFailed,
    agent,
    human,
    supervisor,
    tool,
)
from perdure.testing import ScriptedModel
from support.agents import flow, tell, use


def traced(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        traced.calls += 1
        return function(*args, **kwargs)

    return wrapper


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


traced.calls = 0
retried = tenacity.retry(stop=tenacity.stop_after_attempt(2), reraise=True)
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


def using(tools, *replies, **options):
    return flow(LlmAgent("a", ScriptedModel(*replies, tell), "?", tools=tools), **options)


def spec_of(given):
    seen = []
    LlmAgent("a", lambda messages, tools: seen.extend(tools) or "", "?", tools=[given])()
    return seen[0]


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


def orders(tenant: str, status: str, **rest):
    """Lists orders."""
    return f"{tenant}/{status}/{sorted(rest)}"


def with_signature(function):
    wrapper = traced(function)
    wrapper.__signature__ = inspect.signature(function)
    return wrapper


BOUND = {
    "position": partial(orders, "acme"),
    "keyword": partial(orders, tenant="acme"),
    "wrapped": traced(partial(orders, tenant="acme")),
    "named": functools.update_wrapper(partial(orders, tenant="acme"), orders),
    "wrapt": wrapt.partial(orders, tenant="acme"),
    "signature": with_signature(partial(orders, tenant="acme")),
    "twice": partial(traced(partial(orders, tenant="first")), tenant="acme"),
}


@pytest.mark.parametrize("form", BOUND)
def test_what_partial_binds_is_hidden_from_the_scope_and_from_models(form):
    bound = BOUND[form]
    assert flow(bound).run({"status": "open", "tenant": "other", "page": 1}).output == "acme/open/['page']"

    spec = spec_of(tool(bound, name="orders"))
    assert (spec["description"], list(spec["parameters"]["properties"])) == ("Lists orders.", ["status"])
    replies = use("orders", status="open", tenant="other"), use("orders", status="open")
    said = using([tool(bound, name="orders")], *replies).run({"tenant": "other", "card": "1234"}).output
    assert said.startswith("Error") and said.endswith("| acme/open/[]")

    pick = '{"agent": "orders", "arguments": {"status": "open"%s}}'
    model = ScriptedModel(pick % ', "tenant": "other"', pick % "", '{"agent": "done"}')
    assert flow(supervisor(model, agent(bound, name="orders"), prompt="?")).run().output == "acme/open/[]"
    assert "tenant" not in model.prompts[0][0]["content"]


class Desk:
    def __init__(self, name):
        self.name, self.undone = name, []

    def unwrite(self, draft):
        self.undone.append(draft)

    @agent(output_key="draft", compensate=unwrite)
    def write(self, ticket):
        return f"{self.name}: {ticket}"

    @traced
    @agent(output_key="signed")
    async def sign(self, draft):
        return f"{draft}, {self.name}"

    @classmethod
    @agent(output_key="kind")
    def kind(cls):
        return cls.__name__

    @agent(output_key="size")
    def measure(ticket):
        return len(ticket)

    @tool(approval=True)
    def __call__(self, amount: int):
        """Pays back."""
        return f"{self.name} paid {amount}"


def test_decorated_methods_are_bound_to_their_instance():
    desk, other = Desk("north"), Desk("south")
    workflow = flow(desk.write, other.sign, desk.kind, desk.measure, human("ok", prompt="?"))
    assert workflow.run({"ticket": "late", "self": None}, run_id="r").scope == {
        **{"ticket": "late", "self": None},
        **{"draft": "north: late", "signed": "north: late, south", "kind": "Desk", "size": 4},
    }
    workflow.store.cancel("r")
    workflow.resume("r")
    assert (desk.undone, other.undone) == (["north: late"], [])
    assert desk.write("direct") == "north: direct"
    assert flow(desk.write.named("again")).run({"ticket": "x"}).output == "north: x"


class Bound:
    """A decorator for methods that binds them in a way of its own."""

    def __init__(self, function):
        self.function = function

    def __get__(self, instance, owner):
        return functools.wraps(self.function)(lambda **arguments: self.function(instance, **arguments))


def test_a_decorator_may_bind_a_method_itself():
    class Shop:
        @Bound
        def stock(self, sku: str):
            return sku

        def __call__(self):
            pass

    assert flow(Shop().stock).run({"sku": "A"}).output == "A"
    assert list(spec_of(Shop().stock)["parameters"]["properties"]) == ["sku"]
    assert spec_of(Shop())["description"] == ""


def test_a_planner_picks_a_decorated_method():
    desk = Desk("north")

    class Once(Planner):
        def plan(self, turn):
            return Done(turn.results[0][1]) if turn.round else desk.write

    assert flow(Once(desk.write)).run({"ticket": "x"}).output == "north: x"


def test_a_callable_object_keeps_the_options_of_its_call_method():
    assert spec_of(Desk("north"))["description"] == "Pays back."
    workflow = using([Desk("north")], use("Desk", amount=4))
    workflow.run(run_id="r").pending[0].complete(True)
    assert workflow.resume("r").output == "north paid 4"


def run_to_its_end(coroutine):
    return asyncio.run(coroutine)


def blocking(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return run_to_its_end(function(*args, **kwargs))

    return wrapper


def scheduled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return asyncio.get_running_loop().create_task(function(*args, **kwargs))

    return wrapper


@pytest.mark.parametrize("wrapper", [traced, retried, blocking, scheduled, pydantic.validate_call])
def test_a_wrapped_async_function_runs_as_it_does_when_called(call, wrapper):
    @wrapper
    async def double(text: str) -> str:
        await asyncio.sleep(0)
        return text * 2

    assert call(flow(double).run, {"text": "a"}).output == "aa"
    assert call(using([double], use("double", text="b")).run).output == "bb"


def test_tenacity_retries_an_async_agent():
    tries = iter([0, 1])

    @retried
    @agent(output_key="x")
    async def divide():
        return 1 // next(tries)

    assert flow(divide).run().scope == {"x": 1}


def search(
    limit: int = Field(le=50, description="How many"),
    tags: list[str] = Field(default_factory=list, max_length=1),  # noqa: B008
    page: int | None = Field(1, ge=1),
):
    return repr((limit, tags, page))


def test_a_field_gives_a_tools_bounds_description_and_default():
    schema = spec_of(search)["parameters"]
    assert schema["required"] == ["limit"]
    assert schema["properties"]["limit"] == {"type": "integer", "maximum": 50, "description": "How many"}
    bad = [
        use("search"),
        use("search", limit=51),
        use("search", limit=1, tags=["a", "b"]),
        use("search", limit=1, page=0),
    ]
    *refusals, said = using([search], *bad, use("search", limit=50)).run().output.split(" | ")
    assert [refusal[:6] for refusal in refusals] == ["Error:"] * 4 and said == "(50, [], 1)"


def test_a_field_gives_an_agents_bounds_and_default():
    def annotated(limit: Annotated[int, Field(le=50)]):
        return limit

    def nested(limit: pydantic.conint(le=50) | None):
        return limit

    assert flow(search, annotated).run({"limit": 5}).history[0].result == "(5, [], 1)"
    assert flow(agent(search, optional=True)).run().history[0].missing == "limit"
    for step in (search, annotated, nested):
        with pytest.raises(RunFailed, match="less than or equal to 50") as caught:
            flow(step).run({"limit": 51})
        assert isinstance(caught.value.__cause__, InvalidArgument)


def test_a_field_in_a_plain_dataclass_is_enforced():
    @dataclass
    class Refund:
        amount: int = Field(5, le=50)

    model = ScriptedModel('{"amount": 51}', "{}")
    assert flow(LlmAgent("a", model, "?", output_type=Refund)).run().output == Refund(5)


LAZY = """
from dataclasses import dataclass
from typing import TYPE_CHECKING
from perdure import LlmAgent, Workflow, agent, tool, when
from perdure.testing import check_recovery
if TYPE_CHECKING:
    from decimal import Decimal
    from perdure import Context

@tool
def brew(pot: Pot, ctx: Context | None) -> Decimal:
    return f"{pot.size} in {ctx.run_id}"

@dataclass
class Pot:
    size: int

def model(messages: list[Decimal], tools: list[Decimal]):
    return tell(messages) or use("brew", pot={"size": 2})

def is_dear(price: Decimal):
    return price > 1

def build() -> Later:
    return Workflow("w", when(is_dear, LlmAgent("a", model, "?", tools=[brew])))

output = build().run({"price": 2}, run_id="r").output
check_recovery(build, {"price": 2})
"""


@pytest.mark.parametrize("is_lazy", [False] + [True] * (sys.version_info >= (3, 14)))
def test_annotations_may_name_what_is_not_defined_yet(is_lazy, monkeypatch):
    module = type(sys)("teahouse")
    monkeypatch.setitem(sys.modules, "teahouse", module)
    module.tell, module.use = tell, use
    exec("from __future__ import annotations\n" * (not is_lazy) + LAZY, vars(module))
    assert module.output == "2 in r"


def test_a_type_that_is_never_defined_is_refused_when_the_agent_is_built():
    def look(order: "Missing", ctx: Context):  # noqa: F821
        pass

    with pytest.raises(InvalidArgument, match="Missing"):
        using([tool(look)])
