"""Questions on which several people have to agree, and who answered."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

import pydantic
import pytest

from perdure import AlreadyAnswered, InvalidAnswer, InvalidArgument, InvalidWorkflow, Workflow, agent, human, parallel
from perdure.testing import TIMEOUT, Answer, check_recovery


@dataclass
class Offer:
    amount: Decimal
    note: str = ""

    def __post_init__(self):
        if self.amount < 0:
            raise ValueError("negative")


class Priced(pydantic.BaseModel):
    amount: Decimal
    tags: list[str] = pydantic.Field(default_factory=list)


def asking(store, answer_type=bool, quorum=2, **options):
    gate = human("ok", prompt="?", answer_type=answer_type, quorum=quorum, by_key="who", **options)
    workflow = Workflow("w", gate, store=store)
    return workflow, workflow.run(run_id="R").pending[0]


def test_the_first_value_that_enough_people_give_is_the_answer(any_store):
    workflow, question = asking(any_store)
    question.complete(True, by="billing")
    question.complete(False, by="legal")
    (still,) = workflow.resume("R").pending
    assert (still.quorum, still.votes, any_store.get("R").wake_at) == (2, {"billing": True, "legal": False}, None)
    question.complete(False, by="sales")
    with pytest.raises(AlreadyAnswered, match="legal, sales"):
        question.complete(True, by="support")
    run = workflow.resume("R")
    assert run.scope == {"ok": False, "who": ["legal", "sales"]}
    given = [(record.status, record.by, record.result) for record in run.history if record.by]
    assert given == [("voted", "billing", True), ("voted", "legal", False), ("answered", "sales", False)]


@pytest.mark.parametrize("again", ["Büro 1", "BÜRO 1", " büro  1\n", "Bu\u0308ro\u00a01", "Büro1\u200b"])
def test_one_person_counts_once_however_the_name_is_typed(store, again):
    _, question = asking(store)
    question.complete(True, by="Büro 1")
    question.complete(True, by=again)
    assert store.pending()[0].votes == {"Büro 1": True} and len(store.get("R").history) == 2


@pytest.mark.parametrize("by", [None, " "])
def test_a_name_is_needed(store, by):
    with pytest.raises(InvalidAnswer, match="by="):
        asking(store)[1].complete(True, by=by)


def test_only_a_person_s_latest_answer_counts(store):
    _, question = asking(store)
    for value, by in [(True, "billing"), (False, "Billing"), (True, "legal")]:
        question.complete(value, by=by)
    assert store.pending()[0].votes == {"Billing": False, "legal": True}


@pytest.mark.parametrize(
    ("answer_type", "one", "other", "agree"),
    [
        (float, 40, 40.0, True),
        (float, 40, 400.0, False),
        (Decimal, "40.00", 40, True),
        (Decimal | None, Decimal("40.50"), "40.5", True),
        (Offer, {"amount": "1.0"}, Offer(Decimal(1)), True),
        (Offer, {"amount": 1}, {"amount": 1, "note": "x"}, False),
        (str, "1.0", "1", False),
        (list[float], [1, 2], [1.0, 2.0], True),
        (set[str], ["vip", "urgent"], ["urgent", "vip"], True),
        (list[str], ["vip", "urgent"], ["urgent", "vip"], False),
        (list[Decimal] | None, ["1.50"], ["1.5"], True),
        (list[Offer], [{"amount": 1}], [{"note": "", "amount": 1}], True),
        (datetime, "2030-01-31 09:30Z", "2030-01-31T09:30:00+00:00", True),
        (datetime, "2030-01-31T09:30+01:00", "2030-01-31T09:30:00+00:00", False),
        (Priced, {"amount": "40.50"}, {"amount": 40.5, "tags": []}, True),
        (float | str, "1.0", 1, False),
        (None, 1, True, False),
        (str, "x" * 5000, "x" * 5000, True),
    ],
    ids=lambda value: str(value)[:20],
)
def test_answers_agree_by_their_meaning(store, answer_type, one, other, agree):
    _, question = asking(store, answer_type)
    question.complete(one, by="billing")
    question.complete(other, by="legal")
    assert (not store.pending()) == agree


def test_people_who_answer_at_once_are_all_counted(any_store):
    workflow, question = asking(any_store, quorum=6)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda number: question.complete(True, by=f"desk {number}"), range(6)))
    assert sorted(workflow.resume("R").scope["who"]) == [f"desk {number}" for number in range(6)]


def test_an_answer_that_the_class_refuses_takes_its_votes_along(store):
    workflow, question = asking(store, Offer)
    store.complete_many([("R", "ok", {"amount": -1})], by="billing")
    question.complete({"amount": -1}, by="legal")
    (again,) = workflow.resume("R").pending
    assert again.votes == {} and "negative" in again.rejected


@pytest.mark.parametrize(("quorum", "who"), [(1, None), (2, [])])
def test_a_default_is_nobody_s_answer(store, perdure_clock, quorum, who):
    workflow, _ = asking(store, quorum=quorum, timeout=60, default=False)
    perdure_clock.advance(61)
    assert workflow.resume("R").scope == {"ok": False, "who": who}


@pytest.mark.parametrize("by", ["lead", None])
def test_without_a_quorum_the_key_gets_one_name(any_store, by):
    workflow, question = asking(any_store, quorum=1)
    question.complete(True, by=by)
    question.complete(True, by="too late")
    assert workflow.resume("R").scope == {"ok": True, "who": by}


def test_a_quorum_that_a_deploy_has_raised_is_not_bypassed(store):
    asking(store, quorum=1)[1].complete(True, by="billing")
    _, again = asking(store, quorum=2)
    assert again.quorum == 2 and "2 people" in again.rejected


def test_a_fork_that_keeps_answers_keeps_all_their_names(store):
    workflow, question = asking(store)
    for by in ("billing", "legal"):
        question.complete(True, by=by)
    assert workflow.resume(store.fork("R", "ok", keep_answers=True).id).scope["who"] == ["billing", "legal"]


def test_the_options_are_checked():
    for options in ({"quorum": 0}, {"quorum": True}, {"quorum": "2"}, {"by_key": "ok"}, {"by_key": ""}):
        with pytest.raises(InvalidArgument):
            human("ok", prompt="?", **options)
    with pytest.raises(InvalidWorkflow, match="who"):
        Workflow("w", parallel(human("ok", prompt="?", by_key="who"), agent(lambda: 1, name="a", output_key="who")))


@pytest.mark.parametrize(
    ("answers", "who"),
    [
        (True, ["person 1", "person 2"]),
        ([Answer(True, "a"), Answer(False, "b"), Answer(True, "c", after=30), Answer(False, "d")], ["a", "c"]),
        ([Answer(True, "a"), TIMEOUT], []),
    ],
)
def test_a_crash_test_gives_as_many_answers_as_are_needed(answers, who):
    seen = []
    gate = human("ok", prompt="?", answer_type=bool, quorum=2, by_key="who", timeout=60, default=False)
    check_recovery(Workflow("w", gate, agent(lambda who: seen.append(who), name="after")), answers={"ok": answers})
    assert seen and all(names == who for names in seen)


def test_a_crash_test_says_when_too_few_agree():
    with pytest.raises(InvalidArgument, match="too few"):
        check_recovery(Workflow("w", human("ok", prompt="?", quorum=2)), answers={"ok": Answer(True, "a")})
