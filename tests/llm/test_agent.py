import asyncio
import enum
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Literal

import pydantic
import pytest

import perdure
from perdure import ChatReply, LlmAgent, ModelError, Retry, SqlRetriever, Usage
from perdure.testing import ScriptedModel, check_recovery
from support.agents import flow, said, tell, use
from support.failures import cause


class Mood(enum.Enum):
    GLAD = "glad"
    SAD = "sad"


@dataclass
class Note:
    text: str
    stars: int = 0


class Order(pydantic.BaseModel):
    count: int = pydantic.Field(gt=0)


def test_templates_are_expanded_once(call):
    model = ScriptedModel("{secret}")
    writer = LlmAgent("a", model, "{{say}} {text} {note.stars:02}", system="Be {tone}.", output_key="out")
    run = call(flow(writer).run, {"text": "{secret} {", "note": Note("", 3), "tone": "{text}", "secret": "x"})
    assert said(model.prompts[0]) == ["Be {text}.", "{say} {secret} { 03"]
    assert run.scope["out"] == "{secret}"
    assert writer.input_keys == ["tone", "text", "note"]


def test_it_can_be_called_alone():
    assert LlmAgent("a", lambda messages: messages[-1]["content"], "Hi {who}")(who="Ada") == "Hi Ada"


@pytest.mark.parametrize(
    "options",
    [
        {"prompt": "{a b}"},
        {"model": "gpt"},
        {"retriever": object()},
        {"memory": 5},
        {"max_rounds": 0},
        {"max_repairs": -1},
        {"transaction": sqlite3.connect},
        {"question": "{q}"},
        {"params": lambda: {}},
    ],
    ids=lambda options: next(iter(options)),
)
def test_mistakes_are_refused_at_once(options):
    with pytest.raises((perdure.InvalidArgument, perdure.InvalidWorkflow)):
        LlmAgent("a", **{"model": ScriptedModel(), "prompt": "?"} | options)


@pytest.mark.parametrize(
    ("output_type", "bad", "good", "expected"),
    [
        (int, "many", "**42**", 42),
        (int, "4.5", "```42```", 42),
        (float, "NaN", "<think>1?</think> 0.5", 0.5),
        (bool, "perhaps", "Yes.", True),
        (Mood, "cross", '"glad"', Mood.GLAD),
        (Literal["a", "b"], "c", "b\n", "b"),
        (list[int], '["x"]', "Here: [1, 2]. Enjoy!", [1, 2]),
        (dict[str, int], "[]", '```json\n{"a": 1}\n```', {"a": 1}),
        (Note, '{"stars": 1}', 'Sure {so}: {"text": "hi"}', Note("hi")),
        (Note, '{"a": {"text": "cut"}, "b', '{"text": "run ```[1]```"}', Note("run ```[1]```")),
        (Note | None, "[]", "null", None),
        (Note | None, "no", 'Found: {"text": "hi"}', Note("hi")),
        (Order, '{"count": 0}', '{"count": 2}', Order(count=2)),
    ],
)
def test_a_reply_of_the_wrong_shape_is_repaired(output_type, bad, good, expected):
    model = ScriptedModel(bad, good)
    assert flow(LlmAgent("a", model, "?", output_type=output_type)).run().output == expected
    assert "Reply with only" in model.prompts[0][0]["content"]
    assert "cannot be used" in model.prompts[1][-1]["content"]


def raises(text):
    if text != "ok":
        raise ValueError("Say ok.")


async def awaits(text, scope):
    return None if text == scope["word"] else "Say ok."


@pytest.mark.parametrize(
    ("validate", "complaint"), [(raises, "Say ok."), (awaits, "Say ok."), (lambda text: text == "ok", "not acceptable")]
)
def test_validate(call, validate, complaint):
    model = ScriptedModel("no", "ok")
    assert call(flow(LlmAgent("a", model, "?", validate=validate)).run, {"word": "ok"}).output == "ok"
    assert complaint in model.prompts[1][-1]["content"]


@pytest.mark.parametrize("retry", [None, Retry(backoff=0)])
def test_repairs_are_capped_and_resuming_grants_more(retry):
    model = ScriptedModel("a", "b", "c", "4")
    workflow = flow(LlmAgent("a", model, "?", output_type=int, max_repairs=1, retry=retry))
    assert isinstance(cause(workflow), perdure.InvalidReply)
    assert len(model.prompts) == 2
    assert workflow.resume("r").output == 4


@pytest.fixture
def shop(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.executescript("create table orders (who, item); insert into orders values (1, 'lamp'), (2, 'desk')")
    return lambda model, **options: SqlRetriever(
        str(tmp_path / "shop.db"), model, row_filters={"orders": "who = :who"}, **options
    )


def test_a_sql_retriever_gives_context(call, shop):
    sql, model = ScriptedModel("select item from orders"), ScriptedModel("ok")
    options = {"retriever": shop(sql), "question": "{q}", "params": lambda who: {"who": who}}
    call(flow(LlmAgent("a", model, "Use {context} for {q}", **options)).run, {"q": "Mine?", "who": 2})
    assert "desk" in model.prompts[0][0]["content"] and "lamp" not in model.prompts[0][0]["content"]
    assert "Mine?" in sql.prompts[0][-1]["content"]


def test_a_sql_tool_binds_params_from_the_scope(call, shop):
    orders = shop(ScriptedModel("select item from orders")).as_tool(lambda who: {"who": who})
    model = ScriptedModel(use("ask_database", question="?", who=1), use("ask_database", question="All"), tell)
    output = call(flow(LlmAgent("a", model, "?", tools=[orders])).run, {"who": 2}).output
    assert "desk" in output and "lamp" not in output


def test_a_model_that_repeats_its_failing_query_is_told_so(shop):
    orders = shop(lambda messages: "select nothing from orders").as_tool(lambda: {"who": 1})
    model = ScriptedModel(use("ask_database", question="?"), tell)
    assert flow(LlmAgent("a", model, "?", tools=[orders])).run().output.startswith("Error: ")


def test_retrieval_survives_crashes(shop):
    def build():
        retriever = shop(lambda messages: "select item from orders")
        return flow(LlmAgent("a", lambda m: m[-1]["content"], "?", retriever=retriever, params=lambda: {"who": 1}))

    assert "lamp" in build().run().output
    check_recovery(build)


async def found_later(question):
    return [SimpleNamespace(page_content=question), SimpleNamespace(text="{x}")]


@pytest.mark.parametrize("retrieve", [lambda q: [q, "{x}"], lambda q: f"{q}\n{{x}}", found_later])
def test_any_object_can_retrieve(call, retrieve):
    model = ScriptedModel("ok")
    call(flow(LlmAgent("a", model, "Why?", retriever=SimpleNamespace(retrieve=retrieve))).run)
    assert said(model.prompts[0]) == ["Why?\n\nContext:\nWhy?\n{x}"]


def test_the_scope_chooses_the_model(call):
    workflow = flow(LlmAgent("a", lambda scope: ScriptedModel(scope["tier"]), "?"))
    assert [call(workflow.run, {"tier": tier}).output for tier in ("big", "small")] == ["big", "small"]


def test_usage_is_in_the_history():
    model = ScriptedModel(ChatReply("x", Usage(5, 1)), ChatReply("1", Usage(7, 2)))
    run = flow(LlmAgent("a", model, "?", output_type=int)).run()
    assert run.usage == sum(record.usage for record in run.history if record.usage) == Usage(12, 3)


def test_a_spent_budget_stops_the_run_until_it_is_raised(store):
    model = ScriptedModel(ChatReply("x", Usage(9, 1)), "1")
    counter = LlmAgent("a", model, "?", output_type=int, retry=Retry(backoff=0))
    assert isinstance(cause(flow(counter, store=store, token_budget=10)), perdure.BudgetExceeded)
    assert len(model.prompts) == 1
    assert flow(counter, store=store, token_budget=11).resume("r").output == 1


def test_a_missing_key():
    assert isinstance(cause(flow(LlmAgent("a", ScriptedModel(), "{x}"))), perdure.MissingArgument)
    [record] = flow(LlmAgent("a", ScriptedModel(), "{x}", optional=True)).run().history
    assert (record.status, record.missing) == ("skipped", "x")


def test_retry_asks_again_for_the_failed_call_only():
    model = ScriptedModel("x", ModelError("down"), "1")
    assert flow(LlmAgent("a", model, "?", output_type=int, retry=Retry(backoff=0))).run().output == 1
    assert model.prompts[1] == model.prompts[2]


@pytest.mark.parametrize(("reply", "error"), [(ModelError("down"), "ModelError"), ("x", "InvalidReply")])
def test_on_error(reply, error):
    options = {"output_type": int, "max_repairs": 0, "output_key": "n", "on_error": lambda e: type(e).__name__}
    assert flow(LlmAgent("a", ScriptedModel(reply), "?", **options)).run().scope["n"] == error


def test_timeout_of_an_async_model(call):
    async def model(messages):
        await asyncio.Event().wait()

    slow = LlmAgent("a", model, "?", timeout=0.05, on_error=lambda error: type(error).__name__)
    assert call(flow(slow).run).output == "StepTimeout"


def test_a_nested_workflows_budget_is_refused():
    with pytest.raises(perdure.InvalidWorkflow, match="move token_budget= from 'inner' to 'w'"):
        flow(perdure.Workflow("inner", token_budget=1))
