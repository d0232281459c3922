import asyncio
import functools
import inspect
from functools import partial

import pydantic
import pytest
import wrapt

from perdure import (
    Done,
    Planner,
    agent,
    human,
    supervisor,
    tool,
)
from perdure.testing import ScriptedModel
from support.agents import flow, spec_of, use, using
from support.decorators import retried, traced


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
