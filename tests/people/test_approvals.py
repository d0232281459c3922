"""`Approve` and `Reject`, as answers to a tool's approval."""

import functools
from dataclasses import dataclass

import pytest

from perdure import (
    AlreadyAnswered,
    Approve,
    Attachment,
    InvalidAnswer,
    InvalidArgument,
    LlmAgent,
    Reject,
    ToolError,
    Workflow,
    agent,
    human,
    tool,
)
from perdure.testing import ScriptedModel, check_recovery
from support.agents import tell, use, uses
from support.stores import DictStore


@dataclass
class Account:
    iban: str

    def __post_init__(self):
        if not self.iban.startswith("DE"):
            raise ValueError("only German accounts")


def refund(amount: float, to: Account | None = None, note: str = "none"):
    if amount == 13:
        raise ToolError("unlucky")
    return f"{amount!r} {to} {note}"


def asking(store, step=None, **arguments):
    step = step or tool(refund, approval=True)
    model = ScriptedModel(use(step.name, **arguments or {"amount": 40, "note": "broken"}), "done")
    workflow = Workflow("w", LlmAgent("clerk", model, "?", tools=[step]), store=store)
    (question,) = workflow.run(run_id="R").pending

    def told():
        assert workflow.resume("R").output == "done"
        return model.prompts[-1][-1]

    return workflow, question, told


def test_changed_arguments_reach_the_tool_and_the_model_is_told(any_store, call):
    _, question, told = asking(any_store)
    assert question.schema == {"type": "boolean"}
    assert question.arguments_schema["properties"]["note"] == {"type": "string", "default": "none"}
    call(question.complete, Approve({"amount": 25, "to": Account("DE1")}), by="lead")
    message = told()
    note, result = message["content"].split("\n")
    assert '{"amount": 25, "to": {"iban": "DE1"}}' in note and "person changed" in note
    assert result == "25.0 Account(iban='DE1') none"


@pytest.mark.parametrize("answer", [True, Approve(), Approve({"note": "broken", "amount": 40})])
def test_an_approval_without_a_change_says_nothing_of_one(store, answer):
    _, question, told = asking(store)
    question.complete(answer)
    assert told()["content"] == "40.0 None broken"


@pytest.mark.parametrize(
    ("answer", "ending"), [(False, "try it again."), (Reject(), "try it again."), (Reject("Offer 20"), ": Offer 20")]
)
def test_a_declined_call_gives_the_model_the_reason(store, answer, ending):
    _, question, told = asking(store)
    question.complete(answer)
    assert told()["content"].endswith(ending)
    assert [record.outcome for record in store.get("R").history if record.outcome] == ["declined"]


def test_the_long_forms_of_yes_and_no_are_the_same_answers(store):
    _, question, _ = asking(store)
    question.complete(Reject(), by="lead")
    question.complete(False)
    with pytest.raises(AlreadyAnswered, match="lead"):
        question.complete(Reject("another"))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (Approve({"amount": "lots"}), "/amount"),
        (Approve({"note": "only"}), "amount"),
        (Approve({"amount": 1, "amuont": 2}), "amuont"),
        (Approve({"amount": 1, "to": {"iban": 5.5}}), "/to/iban"),
        (Approve({}), "amount"),
        (Approve({"amount": object()}), "JSON"),
        ({}, "Approve"),
        ({"approved": False}, "Approve"),
        ({"arguments": {"amount": 1}, "reason": "both"}, "Approve"),
        ("no", "Approve"),
        (1, "Approve"),
    ],
)
def test_an_answer_that_does_not_fit_is_refused_at_once(store, answer, cause):
    _, question, _ = asking(store)
    with pytest.raises(InvalidAnswer, match=cause) as raised:
        question.complete(answer)
    assert store.pending() == [question] and "anyOf" not in str(raised.value)


def test_arguments_are_read_as_leniently_as_a_model_s(store):
    _, question, told = asking(store)
    question.complete(Approve({"amount": "25.5"}))
    assert told()["content"].endswith("25.5 None none")


def test_arguments_that_a_class_refuses_open_the_same_question_again(store):
    workflow, question, told = asking(store)
    question.complete(Approve({"amount": 1, "to": {"iban": "FR1"}}))
    (again,) = workflow.resume("R").pending
    assert again.id == question.id and "only German accounts" in again.rejected
    again.complete(True)
    assert told()["content"] == "40.0 None broken"


def test_the_model_hears_of_a_change_that_made_the_tool_fail(store):
    _, question, told = asking(store)
    question.complete(Approve({"amount": 13}))
    assert '{"amount": 13}' in told()["content"] and told()["content"].endswith("Error: unlucky")
    assert [record.outcome for record in store.get("R").history if record.outcome] == ["tool_error"]


def test_a_change_is_told_beside_a_picture_and_stays_out_of_the_scope(store):
    picture = Attachment(b"1", "image/png")
    _, question, told = asking(store, tool(lambda size: picture, name="draw", approval=True, output_key="it"), size=1)
    question.complete(Approve({"size": 2}))
    assert '{"size": 2}' in told()["content"][0] and told()["content"][-1] == picture
    assert store.get("R").scope["it"] == picture


def test_what_a_partial_binds_cannot_be_changed(store):
    _, question, _ = asking(store, tool(functools.partial(refund, note="fixed"), approval=True), amount=1)
    with pytest.raises(InvalidAnswer, match="note"):
        question.complete(Approve({"amount": 1, "note": "mine"}))


def test_a_child_run_gets_the_changed_arguments(store):
    @agent
    def double(number: int):
        return number * 2

    _, question, told = asking(store, Workflow("double", double).as_tool(approval=True), number=1)
    question.complete(Approve({"number": 21}))
    assert '{"number": 21}' in told()["content"] and told()["content"].endswith("\n42")


def test_each_of_several_calls_gets_its_own_decision(store):
    model = ScriptedModel(uses(*(("refund", f'{{"amount": {amount}}}') for amount in (1, 2, 3))), "done")
    clerk = LlmAgent("clerk", model, "?", tools=[tool(refund, approval=True)], parallel_tools=True)
    workflow = Workflow("w", clerk, store=store)
    questions = sorted(workflow.run(run_id="R").pending, key=lambda question: question.id)
    answers = [True, Approve({"amount": 20}), Reject("no")]
    store.complete_many([("R", question.id, answer) for question, answer in zip(questions, answers, strict=True)])
    workflow.resume("R")
    first, second, third = (message["content"] for message in model.prompts[-1][-3:])
    assert first == "1.0 None none" and second.endswith("\n20.0 None none") and third.endswith("reason: no")


def test_a_gate_takes_them_only_where_nothing_would_be_lost(store):
    workflow = Workflow("w", human("ok", prompt="?", answer_type=bool), human("any", prompt="?"), store=store)
    (question,) = workflow.run(run_id="R").pending
    for answer in (Reject("why"), Approve({"amount": 1})):
        with pytest.raises(InvalidAnswer, match="only yes or no"):
            question.complete(answer)
    question.complete(Reject())
    workflow.resume("R").pending[0].complete(Reject("why"))
    scope = workflow.resume("R").scope
    assert scope == {"ok": False, "any": Reject("why")} and not scope["any"]


@dataclass
class Review:
    approved: bool = True
    reason: str = ""


@pytest.mark.parametrize("answer_type", [Review, dict, Review | bool])
@pytest.mark.parametrize("answer", [Reject("fraud"), Reject(), Approve()])
def test_a_decision_is_not_taken_for_the_fields_of_another_type(store, answer_type, answer):
    (question,) = Workflow("w", human("ok", prompt="?", answer_type=answer_type), store=store).run().pending
    with pytest.raises(InvalidAnswer, match="only an approval"):
        question.complete(answer)


def test_a_question_may_ask_for_the_two_classes_by_name(store):
    gates = human("ok", prompt="?", answer_type=Approve | Reject), human("plain", prompt="?", answer_type=bool)
    workflow = Workflow("w", *gates, store=store)
    workflow.run(run_id="R").pending[0].complete(Reject("fraud"))
    assert workflow.resume("R").scope["ok"] == Reject("fraud")
    with pytest.raises(InvalidAnswer):
        store.complete("R", "plain", {"arguments": None})


def test_the_defaults_that_were_approved_outlast_a_deploy(store):
    def deploy(default):
        pay = tool(lambda order, amount=default: amount, name="pay", approval=True)
        return Workflow("w", LlmAgent("a", model, "?", tools=[pay]), store=store)

    def model(messages, tools):
        return tell(messages) or use("pay", order=1)

    deploy(5).run(run_id="R").pending[0].complete(True)
    assert deploy(500).resume("R").output == "5"
    assert deploy(5).fork("R", "a", keep_answers=True).output == "5"
    assert deploy(500).fork("R", "a", keep_answers=True).pending


@pytest.mark.parametrize(("answer", "version"), [(Reject("no"), 2), (Approve({"amount": 1}), 2), (Reject(), 1)])
def test_an_answer_that_the_first_release_would_discard_has_format_2(answer, version):
    _, question, _ = asking(store := DictStore())
    question.complete(answer)
    *before, last = (entry[0] for entry in store.load("R", 0))
    assert (set(before), last) == ({1}, version)


@pytest.mark.parametrize("make", [lambda: Approve("amount=1"), lambda: Approve(True), lambda: Reject(None)])
def test_their_fields_are_checked(make):
    with pytest.raises(InvalidArgument):
        make()


@pytest.mark.parametrize("answer", [Approve({"amount": 25}), Reject("too much")])
def test_the_model_is_told_the_same_after_any_crash(answer):
    def build():
        model = ScriptedModel(use("refund", amount=40), lambda messages: messages[-1]["content"])
        return Workflow("w", LlmAgent("clerk", model, "?", tools=[tool(refund, approval=True)]))

    assert check_recovery(build, answers={"clerk/refund": answer}).crash_points
