from dataclasses import dataclass
from typing import Literal

import pytest

from perdure import (
    InvalidArgument,
    QuestionExpired,
    Retry,
    RunFailed,
    Workflow,
    agent,
    for_each,
    human,
)
from perdure.testing import TIMEOUT, Clock, make_context
from support.agents import open_questions


@dataclass
class Bill:
    total: int


CHANGES = {
    "prompt": {"prompt": "Pay 9999?"},
    "data": {"data": {"bill": Bill(9999)}},
    "key": {"data": {"invoice": Bill(10)}},
    "type": {"answer_type": int},
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_answer_counts_only_for_what_was_asked(any_store, change, caplog):
    asked = {"prompt": "Pay 10?", "answer_type": bool, "data": {"bill": Bill(10)}}
    workflow = Workflow("w", lambda ctx: ctx.ask("ok", **asked), store=any_store)
    (first,) = workflow.run(run_id="r").pending
    first.complete(True)
    asked |= CHANGES[change]
    assert open_questions(workflow.resume("r")) == {"ok#2": asked["prompt"]}
    assert "if_changed" in caplog.text
    first.complete(True)  # A repeated click.
    assert workflow.resume("r").status == "waiting"
    any_store.complete("r", "ok#2", 0 if change == "type" else False)
    assert workflow.resume("r").output == 0


def test_the_order_of_data_and_choices_is_no_change(store):
    asked = {"answer_type": Literal["a", "b"], "data": {"x": {1, 2}, "y": {"p": 1, "q": float("nan")}}}
    workflow = Workflow("w", lambda ctx: ctx.ask("ok", "?", **asked), store=store)
    workflow.run(run_id="r").pending[0].complete("a")
    asked = {"answer_type": Literal["b", "a"], "data": {"y": {"q": float("nan"), "p": 1}, "x": {2, 1}}}
    assert workflow.resume("r").output == "a"


def test_a_change_can_be_accepted(store):
    prompts = iter(["At noon?", "At one?"])
    workflow = Workflow("w", lambda ctx: ctx.ask("ok", next(prompts), if_changed="accept"), store=store)
    workflow.run(run_id="r").pending[0].complete("yes")
    assert workflow.resume("r").output == "yes"


def test_one_id_in_a_loop_asks_about_each_item(store):
    step = agent(lambda item, ctx: [ctx.ask("ok", f"Pay {amount}?", bool) for amount in item], name="pay")
    workflow = Workflow("w", for_each("bills", step), store=store)
    run = workflow.run({"bills": [[10, 20]]}, run_id="r")
    for id, prompt, answer in [("ok[0]", "Pay 10?", True), ("ok#2[0]", "Pay 20?", False)]:
        assert open_questions(run) == {id: prompt}
        store.complete("r", id, answer)
        run = workflow.resume("r")
    assert run.output == [[True, False]]


def test_asking_for_ever_is_an_error(store, monkeypatch):
    monkeypatch.setattr("perdure._calls.asking._MOST_REPEATS", 10)

    def step(ctx):
        while ctx.ask("n", "How many?", int) <= 0:
            pass

    workflow = Workflow("w", step, store=store)
    workflow.run(run_id="r").pending[0].complete(0)
    with pytest.raises(RunFailed, match="another id or prompt"):
        workflow.resume("r")


def test_the_default_is_the_answer_past_the_timeout_and_stays_so(store):
    seen = []

    def step(ctx):
        seen.append(ctx.ask("bill", "?", Bill, timeout=60, default={"total": 1}))
        if len(seen) == 1:
            raise OSError

    workflow = Workflow("w", step, store=store)
    with Clock() as clock:
        run = workflow.run(run_id="r")
        assert run.wake_at == run.pending[0].deadline
        clock.advance(61)
        with pytest.raises(RunFailed, match="OSError"):
            workflow.resume("r")
        with pytest.raises(QuestionExpired):
            run.pending[0].complete({"total": 2})
        assert workflow.resume("r").status == "completed"
    assert seen == [Bill(1), Bill(1)]


def test_with_no_default_the_run_fails_and_resuming_asks_that_question_again(store):
    def step(ctx):
        try:
            first = ctx.ask("first", "?", timeout=60)
        except QuestionExpired:
            first = "nobody"
        return first, ctx.ask("second", "?", timeout=60)

    workflow = Workflow("w", step, store=store)
    with Clock() as clock:
        workflow.run(run_id="r")
        clock.advance(61)
        assert list(open_questions(workflow.resume("r"))) == ["second"]
        clock.advance(61)
        with pytest.raises(RunFailed) as caught:
            workflow.resume("r")
        assert isinstance(caught.value.__cause__, QuestionExpired)
        assert list(open_questions(workflow.resume("r"))) == ["second"]
        store.complete("r", "second", 2)
        assert workflow.resume("r").output == ("nobody", 2)


def test_an_error_that_replaces_the_expiry_asks_again_too(store):
    def step(ctx):
        try:
            return ctx.ask("ok", "?", timeout=60)
        except QuestionExpired:
            raise LookupError("nobody") from None

    workflow = Workflow("w", step, store=store)
    with Clock() as clock:
        workflow.run(run_id="r")
        clock.advance(61)
        with pytest.raises(RunFailed, match="nobody"):
            workflow.resume("r")
        assert list(open_questions(workflow.resume("r"))) == ["ok"]


def test_a_gate_that_is_asked_again_in_other_words_has_another_id(store):
    prompts = iter(["Pay 10?", "Pay 9999?"])
    workflow = Workflow("w", human("ok", prompt=lambda: next(prompts), timeout=60), store=store)
    with Clock() as clock:
        (old,) = workflow.run(run_id="r").pending
        clock.advance(61)
        with pytest.raises(RunFailed, match="QuestionExpired"):
            workflow.resume("r")
        assert open_questions(workflow.resume("r")) == {"ok#2": "Pay 9999?"}
        with pytest.raises(QuestionExpired):
            old.complete(True)
        store.complete("r", "ok#2", False)
        assert workflow.resume("r").output is False


def test_a_retry_asks_again_after_a_timeout(store):
    step = agent(lambda ctx: ctx.ask("ok", "?", timeout=60), retry=Retry(2, backoff=0), on_error=lambda error: "nobody")
    workflow = Workflow("w", step, store=store)
    with Clock() as clock:
        statuses = [workflow.run(run_id="r").status]
        for _ in range(2):
            clock.advance(61)
            statuses.append(workflow.resume("r").status)
    assert statuses == ["waiting", "waiting", "completed"] and store.get("r").output == "nobody"


@pytest.mark.parametrize(
    "options", [{"default": True}, {"timeout": 1, "default": "maybe"}, {"timeout": -1}, {"if_changed": "ignore"}]
)
def test_bad_options_are_refused(store, options):
    with pytest.raises(RunFailed) as caught:
        Workflow("w", lambda ctx: ctx.ask("ok", "?", bool, **options), store=store).run()
    assert isinstance(caught.value.__cause__, InvalidArgument)


def test_a_test_context_can_time_out():
    ctx = make_context(answers={"ok": TIMEOUT})
    assert ctx.ask("ok", "?", bool, timeout=1, default=False) is False
    with pytest.raises(QuestionExpired):
        ctx.ask("ok", "?", bool, timeout=1)
