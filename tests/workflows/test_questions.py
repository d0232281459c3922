import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Literal

import pytest

from perdure import (
    AlreadyAnswered,
    InvalidAnswer,
    MissingArgument,
    NoSuchPending,
    NoSuchRun,
    PendingResponse,
    RunBusy,
    Workflow,
    agent,
    for_each,
    human,
    loop,
    parallel,
)
from support.failures import failure
from support.steps import gate, gives


@dataclasses.dataclass
class Refund:
    amount: int

    def __post_init__(self):
        if self.amount < 0:
            raise ValueError("must not be negative")


@pytest.fixture(params=["gate", "returned", "ask"])
def asking(request, store):
    """A workflow that asks "ok" in each of the three ways."""

    def build(answer_type=None):
        step = {
            "gate": gate(answer_type=answer_type),
            "returned": agent(lambda: PendingResponse("ok", "Go on?", answer_type), output_key="ok"),
            "ask": agent(lambda ctx: ctx.ask("ok", "Go on?", answer_type), output_key="ok"),
        }[request.param]
        return Workflow("w", step, store=store)

    return build


@pytest.mark.parametrize("prompt", ["Refund {n}?", lambda n: f"Refund {n}?"], ids=["template", "function"])
def test_a_question_describes_itself(store, prompt):
    Workflow("w", human("ok", prompt=prompt, answer_type=bool, show=["n"]), store=store).run(
        {"n": 4, "x": 1}, run_id="r"
    )
    (q,) = store.pending()
    assert (q.id, q.run_id, q.workflow, q.prompt, q.data) == ("ok", "r", "w", "Refund 4?", {"n": 4})
    assert (q.schema["type"], q.deadline) == ("boolean", None) and q.asked_at.tzinfo


@pytest.mark.parametrize("options", [{"prompt": "{absent}"}, {"prompt": "?", "show": ["absent"]}])
def test_a_gate_needs_the_keys_it_shows(store, options):
    assert isinstance(failure(Workflow("w", human("ok", **options), store=store).run).__cause__, MissingArgument)


@pytest.mark.parametrize("answer", [False, None, 0, "", []])
def test_an_empty_answer_to_a_last_step_ends_the_run(asking, answer):
    workflow = asking()
    workflow.run(run_id="r").pending[0].complete(answer)
    for _ in range(2):
        run = workflow.resume("r")
        assert (run.status, run.pending, repr(run.scope["ok"])) == ("completed", [], repr(answer))


def test_resuming_without_an_answer_does_not_ask_again(asking):
    workflow = asking()
    first, second = workflow.run(run_id="r"), workflow.resume("r")
    assert [q.asked_at for q in second.pending] == [first.pending[0].asked_at]
    assert len(second.history) == len(first.history)


@pytest.mark.parametrize(
    ("kind", "wrong", "right", "built"),
    [
        (bool, 1, False, False),
        (int, True, 3, 3),
        (float, "1", 2, 2.0),
        (Literal["a"], "b", "a", "a"),
        (Refund, {}, {"amount": 1}, Refund(1)),
        (list[Refund], [None], [Refund(2)], [Refund(2)]),
    ],
)
def test_a_wrong_type_leaves_the_question_open(asking, kind, wrong, right, built):
    workflow = asking(kind)
    with pytest.raises(InvalidAnswer):
        workflow.run(run_id="r").pending[0].complete(wrong)
    workflow.resume("r").pending[0].complete(right)
    assert repr(workflow.resume("r").output) == repr(built)


def test_an_answer_that_cannot_be_built_is_rejected_and_asked_again(asking):
    workflow = asking(Refund)
    workflow.run(run_id="r").pending[0].complete({"amount": -1})
    run = workflow.resume("r")
    assert "negative" in run.pending[0].rejected and "rejected" in [record.status for record in run.history]
    run.pending[0].complete({"amount": 1})
    assert workflow.resume("r").output == Refund(1)


@pytest.mark.parametrize("resumed", [False, True])
def test_the_same_answer_is_a_no_op_and_another_is_refused(asking, store, call, resumed):
    workflow = asking()
    (question,) = workflow.run(run_id="r").pending
    call(question.complete, {"a": 1, "b": True}, by="first")
    if resumed:
        workflow.resume("r")
    call(question.complete, {"b": True, "a": 1}, by="second")
    with pytest.raises(AlreadyAnswered):
        call(question.complete, {"a": 1, "b": 1})
    assert [record.by for record in workflow.resume("r").history if record.status == "answered"] == ["first"]


@pytest.mark.parametrize(
    ("run_id", "name", "error"), [("r", "later", NoSuchPending), ("r", "OK", NoSuchPending), ("x", "ok", NoSuchRun)]
)
def test_only_what_was_asked_can_be_answered(any_store, run_id, name, error):
    Workflow("w", gate(), gate("later"), store=any_store).run(run_id="r")
    with pytest.raises(error):
        any_store.complete(run_id, name, True)
    assert [question.id for question in any_store.pending()] == ["ok"]


def test_a_gate_waits_even_if_an_agent_wrote_its_key(store):
    run = Workflow("w", gives("model", True, "ok"), gate(), gives("send", 1, "sent"), store=store).run()
    assert run.status == "waiting" and "sent" not in run.scope


@pytest.mark.parametrize("check", ["pass", "step"])
def test_a_double_click_does_not_answer_the_next_pass(store, check):
    workflow = Workflow("w", loop(gate(), until=lambda ok: ok, check=check), store=store)
    (first,) = workflow.run(run_id="r").pending
    for _ in range(2):
        first.complete(False)
        assert [question.id for question in workflow.resume("r").pending] == ["ok[1]"]
    store.complete("r", "ok[1]", True)
    assert workflow.resume("r").status == "completed"


def test_ids_carry_workflows_and_indices(store):
    run = Workflow("w", for_each("xs", Workflow("review", loop(gate()))), store=store).run({"xs": [1, 1]})
    assert sorted(question.id for question in run.pending) == ["review/ok[0][0]", "review/ok[1][0]"]


def test_parallel_agents_that_choose_one_id_get_their_own_answers(store):
    steps = [agent(lambda: PendingResponse("ok", prompt="a"), name="a", output_key="a")]
    steps.append(agent(lambda ctx: ctx.ask("ok", "b"), name="b", output_key="b"))
    workflow = Workflow("w", parallel(*steps), store=store)
    for question in workflow.run(run_id="r").pending:
        question.complete(question.prompt)
    assert workflow.resume("r").scope == {"a": "a", "b": "b"}


def test_of_simultaneous_answers_one_wins(any_store):
    calls, barrier = [], threading.Barrier(4, timeout=20)
    workflow = Workflow("w", gate(), lambda ok: calls.append(ok), store=any_store)
    workflow.run(run_id="r")

    def answer(n):
        barrier.wait()
        try:
            any_store.complete("r", "ok", n)
        except AlreadyAnswered:
            return None
        finally:
            with suppress(RunBusy):
                workflow.resume("r")
        return n

    with ThreadPoolExecutor(4) as pool:
        winners = [n for n in pool.map(answer, range(4)) if n is not None]
    assert len(winners) == 1 and calls == winners


def test_an_agent_that_returns_a_question_is_not_called_again(store):
    def step(ctx):
        calls.append(1)
        ctx.scope["draft"] = "kept"
        return PendingResponse("ok", prompt="Go on?")

    calls = []
    workflow = Workflow("w", agent(step, output_key="x"), store=store)
    workflow.run(run_id="r").pending[0].complete("yes")
    assert (workflow.resume("r").scope, calls) == ({"draft": "kept", "x": "yes"}, [1])
