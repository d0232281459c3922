import sqlite3
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest

import perdure
from perdure import Context, LlmAgent, Retry, RunFailed, SqlStore, ToolError, agent, tool
from perdure.testing import ScriptedModel, check_recovery
from support.agents import flow, results, spec_of, tell, use, uses, using


@dataclass
class Place:
    city: str


def add(a: int, b: int = 1):
    return a + b


def forecast(place: Place, ctx: Context, days: Annotated[int, "How many"] = 1, unit: Literal["C", "F"] = "C"):
    """Tells the weather.

    Args:
        place: Where, such as
            the nearest town.
        unit (str): The scale.
    """


def test_the_schema_comes_from_the_signature_and_docstring():
    spec = spec_of(forecast)
    assert (spec["name"], spec["description"]) == ("forecast", "Tells the weather.")
    assert spec["parameters"]["required"] == ["place"]
    fields = spec["parameters"]["properties"]
    about = {name: field["description"] for name, field in fields.items()}
    assert about == {"place": "Where, such as the nearest town.", "days": "How many", "unit": "The scale."}
    assert fields["unit"]["enum"] == ["C", "F"]


def test_another_description_keeps_those_of_the_arguments():
    spec = spec_of(tool(forecast, description="Other."))
    assert (spec["description"], spec["parameters"]["properties"]["unit"]["description"]) == ("Other.", "The scale.")


@pytest.mark.parametrize("given", [lambda: 1, 5, LlmAgent("b", ScriptedModel(), "?"), flow(add)])
def test_what_cannot_be_a_tool(given):
    with pytest.raises(perdure.InvalidWorkflow):
        using([given])


def test_two_tools_of_one_name():
    with pytest.raises(perdure.InvalidWorkflow, match="add"):
        using([add, tool(lambda: 1, name="add")])


def test_sync_and_async_tools_get_typed_arguments_and_the_context(call):
    async def visit(place: Place, ctx: Context):
        ctx.scope["city"] = place.city
        return place

    workflow = using([add, visit], uses(("add", '{"a": 1}'), ("visit", '{"place": {"city": "Köln"}}')))
    run = call(workflow.run, {"b": 100})
    assert (run.output, run.scope["city"]) == ('2 | {"city": "Köln"}', "Köln")


def test_the_calls_of_one_reply_run_in_order():
    names = []
    meet = tool(lambda name: names.append(name) or len(names), name="meet")
    assert using([meet], uses(("meet", '{"name": "x"}'), ("meet", '{"name": "y"}'))).run().output == "1 | 2"
    assert names == ["x", "y"]


@pytest.mark.parametrize(
    "bad",
    [
        ("sub", "{}"),
        ("add", '{"a": '),
        ("add", "[1]"),
        ("add", ""),
        ("add", '{"a": "x"}'),
        ("add", '{"a": 1, "c": 1}'),
        ("add", "[" * 100_000),
    ],
    ids=lambda bad: "".join(bad)[:20],
)
def test_a_bad_call_goes_back_to_the_model(bad):
    refusal, result = using([add], uses(bad, ("add", '{"a": 1}'))).run().output.split(" | ")
    assert refusal.startswith("Error: ") and result == "2"


@pytest.mark.parametrize("value", ['"\\ud800"', "9" * 40, "[" * 300 + "]" * 300], ids=["surrogate", "big", "deep"])
def test_odd_arguments_do_not_fail_the_run(value):
    assert using([tool(lambda x: "ok", name="t")], uses(("t", f'{{"x": {value}}}'))).run().status == "completed"


def test_a_tool_error_is_told_and_any_other_fails_the_run():
    errors = [ToolError("no stock"), OSError("down")]

    def order():
        raise errors.pop()

    workflow = using([order], use("order"))
    with pytest.raises(RunFailed, match="down"):
        workflow.run(run_id="r")
    assert workflow.resume("r").output == "Error: no stock"


def test_an_agent_keeps_its_options_as_a_tool():
    @agent(retry=Retry(2, backoff=0), on_error=lambda error: str(error))
    def flaky(ctx):
        raise OSError(f"attempt {ctx.attempt}")

    assert using([flaky], use("flaky")).run().output == "attempt 2"


@pytest.mark.parametrize("retry", [None, Retry(backoff=0)])
def test_rounds_are_capped_and_resuming_grants_more(retry):
    workflow = using([add], *[use("add", a=n) for n in range(3)], max_rounds=2, retry=retry)
    with pytest.raises(RunFailed, match="max_rounds=2"):
        workflow.run(run_id="r")
    assert workflow.resume("r").output == "1 | 2 | 3"


def test_each_call_is_approved_by_itself(call):
    workflow = using([tool(add, approval=True)], uses(("add", '{"a": 1}'), ("add", '{"a": 5}')))
    [first] = call(workflow.run, run_id="r").pending
    first.complete(False)
    [second] = call(workflow.resume, "r").pending
    assert first.data == {"tool": "add", "arguments": {"a": 1}} and '"a": 5' in second.prompt
    second.complete(True)
    assert call(workflow.resume, "r").output == "A person declined this call. Do not try it again. | 6"


async def is_large(arguments):
    return arguments["b"] > 10


@pytest.mark.parametrize("approval", [lambda arguments: arguments["b"] > 10, is_large])
def test_an_approval_rule_sees_what_the_tool_would_get(call, approval):
    assert call(using([tool(add, approval=approval)], use("add", a=1)).run).output == "2"
    assert call(using([tool(add, approval=approval)], use("add", a=1, b=11)).run).pending


def test_a_renamed_tool_keeps_its_approval():
    assert using([tool(tool(add, approval=True), name="plus")], use("plus", a=1)).run().pending


def test_cancelling_undoes_only_the_calls_that_were_made(store):
    undone = []

    @tool(compensate=lambda result: undone.append(result))
    def book(seat: int):
        if seat == 13:
            raise ToolError("taken")
        return seat

    replies = [use("book", seat=seat) for seat in (1, 13, 2)]
    workflow = using([book, tool(add, approval=True)], *replies, use("add", a=1), store=store)
    workflow.run(run_id="r")
    store.cancel("r")
    assert workflow.resume("r").status == "cancelled"
    assert undone == [2, 1]


gate = tool(lambda: "open", name="gate", approval=True)


def test_a_tool_added_in_mid_run(store):
    using([gate], use("gate"), store=store).run(run_id="r").pending[0].complete(True)
    assert using([add, gate], use("add", a=1), store=store).resume("r").output == "open | 2"


def test_a_used_tool_removed_in_mid_run(store):
    using([add, gate], use("add", a=1), use("gate"), store=store).run(run_id="r").pending[0].complete(True)
    assert using([gate], store=store).resume("r", accept_changes=True).output == "2 | open"


def test_a_waiting_tool_removed_in_mid_run(store):
    using([add, gate], use("gate"), store=store).run(run_id="r")
    with pytest.raises(perdure.WorkflowChanged):
        using([add], store=store).resume("r")
    assert using([add], store=store).resume("r", accept_changes=True).output.startswith("Error: ")


def setup(folder):
    with closing(sqlite3.connect(folder / "shop.db")) as shop:
        shop.execute("create table refunds (amount)")
    return folder / "shop.db"


def refunds(path):
    with closing(sqlite3.connect(path)) as shop:
        return shop.execute("select * from refunds").fetchall()


def refunder(path, **options):
    @tool(transaction=lambda: sqlite3.connect(path), **options)
    def refund(amount: int, ctx: Context):
        ctx.tx.execute("insert into refunds values (?)", (amount,))
        if amount < 0:
            raise ToolError("negative")
        return "refunded"

    return refund


def test_a_tool_error_rolls_its_transaction_back(tmp_path):
    path = setup(tmp_path)
    with SqlStore(path) as store:
        run = using([refunder(path)], use("refund", amount=-1), use("refund", amount=4), store=store).run()
        assert (run.output, refunds(path)) == ("Error: negative | refunded", [(4,)])


@pytest.mark.parametrize(("mode", "approved"), [("simulate", True), ("simulate", False), ("kill", True)])
def test_no_recorded_call_is_repeated(mode, approved):
    def build(path):
        store = SqlStore(path)

        def note(what):
            """With how much was on record, which a call that is made again after being recorded would find changed."""
            history = store.get("check-recovery").history
            recorded = sum(record.status in ("decided", "completed") for record in history)
            with path.with_suffix(".log").open("a") as log:
                print(what, recorded, file=log)

        def model(messages):
            note(f"model{len(results(messages))}")
            return [use("price"), use("refund", amount=40), tell(messages)][len(results(messages))]

        def price():
            note("price")
            return 40

        return flow(LlmAgent("a", model, "?", tools=[price, refunder(path, approval=True)]), store=store)

    def observe(path):
        calls = path.with_suffix(".log").read_text().splitlines()
        assert len(set(calls)) == 4 and len(calls) <= 5
        assert refunds(path) == [(40,)] * approved
        return sorted(set(calls))

    report = check_recovery(build, setup=setup, answers={"a/refund": approved}, observe=observe, mode=mode)
    assert len(report.crash_points) > 15
