"""`perdure answer` with approvals, quorums, and values as people type them."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
import pytest

from perdure import LlmAgent, Workflow, human, tool
from perdure.testing import ScriptedModel
from support.agents import use

REFUSED = 2


def asking(store, answer_type, **options):
    workflow = Workflow("w", human("q", prompt="?", answer_type=answer_type, **options), store=store)
    workflow.run(run_id="R")
    return workflow


@pytest.mark.parametrize(
    ("answer_type", "text", "expected"),
    [
        *((float, text, 1200.0) for text in ("1 200.00", "1,200.00", "1.200,00", "1\u202f200", "1'200", " +1200,0 ")),
        (float, "1,50", 1.5),
        (float, ",5", 0.5),
        (float, "\u22120,125", -0.125),
        (float, "1234,567", 1234.567),
        (float, "1,200,000", 1.2e6),
        (float, "1,20,000", 120000.0),
        (float | None, "1,5", 1.5),
        (float | Literal["all"], "1,5", 1.5),
        (int, "1,200", 1200),
        (int | str, "0071", "0071"),
        (int | str, "1.200", "1.200"),
        (float | str, "1,50", 1.5),
        (float | str, "all", "all"),
        (list[float], "1.5,2.5", [1.5, 2.5]),
        (list[str], '"Best" seller, other', ['"Best" seller', "other"]),
        (Annotated[Decimal, pydantic.Field(gt=0)], "12 345 678 901 234 567,80", Decimal("12345678901234567.80")),
        (time, "9:00 -05:00", time(9, tzinfo=timezone(timedelta(hours=-5)))),
        (int, "1,000", 1000),
        (int, "12,00", 12),
        (int, "9 007 199 254 740 993", 2**53 + 1),
        (Decimal, "1.200,50", Decimal("1200.50")),
        (int | str, "1,200", "1,200"),
        (bool, "Approve", True),
        *((date, text, date(2030, 1, 31)) for text in ("31.01.2030", "1/31/2030", "31 jan 2030", "2030/1/31")),
        (date, "January 2nd, 2030", date(2030, 1, 2)),
        (date, "2 Sept. 2030", date(2030, 9, 2)),
        (date, "05/05/2030", date(2030, 5, 5)),
        (time, "2:30 pm", time(14, 30)),
        (time, "12am", time(0)),
        (datetime, "31.1.2030 9:30", datetime(2030, 1, 31, 9, 30)),
        (datetime, "Jan 31, 2030 at 9 PM +01:00", datetime(2030, 1, 31, 21, tzinfo=timezone(timedelta(hours=1)))),
        (list[str], "vip, urgent", ["vip", "urgent"]),
        (list[str], "[vip;urgent;]", ["vip", "urgent"]),
        (list[str], '"a, b", 42', ["a, b", "42"]),
        (list[str], "a, b\nnone", ["a, b", "none"]),
        (list[str], "42", ["42"]),
        (list[int], "1,2,3", [1, 2, 3]),
        (list[float], "1,5, 2", [1.5, 2.0]),
        (set[Literal["vip", "new"]], "VIP", {"vip"}),
        (list[date] | None, "31.01.2030, 2030-02-01", [date(2030, 1, 31), date(2030, 2, 1)]),
    ],
)
def test_a_value_is_read_as_people_type_it(cli, store, answer_type, text, expected):
    workflow = asking(store, answer_type)
    cli("answer", "R", "q", "--by", "lead", "--", text)
    assert repr(workflow.resume("R").output) == repr(expected)
    assert "already has" in cli("answer", "R", "q", "--", text).out


@pytest.mark.parametrize(
    ("answer_type", "text", "words"),
    [
        (float, "1,200", "can mean 1200 or 1.2."),
        (Decimal, "-1,234", "can mean -1234 or -1.2340."),
        (date, "01/02/2030", "can mean 2 January 2030 or 1 February 2030."),
        (datetime, "1.2.2030 9:30", "can mean 2 January 2030 09:30:00 or"),
        (int | float, "1,200", "can mean 1200 or 1.2."),
        (int, "1.500", "Enter a whole number"),
        (float, "10²", "Enter a number"),
        (Annotated[Decimal, pydantic.Field(gt=0)], "abc", "Enter a number (more than 0), such as 19.95."),
        *((list[float], text, "inside a number or between two") for text in ("1,50", "1,50,2,50")),
        *((list[int], text, "inside a number or between two") for text in ("1,200", "1,000,2,000")),
        *((time, text, "Enter a time") for text in ("9:00-17:00", "10.30-11")),
        *(
            (float, text, "Enter a number, such as 19.95.")
            for text in ("$5", "1,2,3", "12 34", "1.2.3", "nan", "1e999")
        ),
        (Decimal, "lots", "Enter a number, such as"),
        (int, "1,5", "Enter a whole number, such as 42."),
        (Annotated[int, pydantic.Field(ge=100)], "5", "a whole number (at least 100), such as 100."),
        *((date, text, "Enter a date, such as 2030-01-31.") for text in ("31/01/30", "30.02.2030", "tomorrow")),
        (time, "13 pm", "Enter a time"),
        (list[int], "1, x", "Item 2 is “x”. Enter a whole number"),
        (list[str], '["a", "b"', "not valid JSON"),
        (set[str], "a, a", "no item twice"),
        (dict[str, int], "a=1", 'such as {"name": 42}'),
    ],
)
def test_what_is_ambiguous_or_wrong_is_asked_about_in_plain_words(cli, store, answer_type, text, words):
    asking(store, answer_type)
    assert words in cli("answer", "R", "q", "--", text, code=REFUSED).err and store.pending()


def test_a_script_s_decimal_point_stays_one(cli, store):
    workflow = asking(store, float)
    assert "write 1200 if" in cli("answer", "R", "q", "1.200").err and workflow.resume("R").output == 1.2


@pytest.fixture
def told(store):
    def refund(amount: float, note: str = ""):
        return [amount, note]

    model = ScriptedModel(use("refund", amount=40, note="kept"), lambda messages: messages[-1]["content"])
    workflow = Workflow("w", LlmAgent("a", model, "?", tools=[tool(refund, approval=True)]), store=store)
    workflow.run(run_id="R")
    return lambda: workflow.resume("R").output


@pytest.mark.parametrize(
    ("arguments", "ending"),
    [
        (["yes", "--set", "amount=1,50"], '[1.5, "kept"]'),
        (['{"arguments": {"amount": 2}}'], '[2.0, ""]'),
        (["no", "--reason", "too much"], "reason: too much"),
        (["reject"], "again."),
    ],
)
def test_an_approval_takes_changes_and_reasons(cli, told, arguments, ending):
    assert "--set NAME=VALUE" in cli("pending").out
    cli("answer", "R", "a/refund[0]", *arguments)
    assert told().endswith(ending) and ("declined  " in cli("show", "R").out) == (arguments[0] in ("no", "reject"))


@pytest.mark.parametrize(
    "arguments",
    [[], ["--set", "amount=1"], ["yes", "--reason", "x"], ["no", "--set", "amount=1"], ["yes", "--set", "sum=1"]],
)
def test_an_option_that_would_be_dropped_is_refused(cli, store, told, arguments):
    cli("answer", "R", "a/refund[0]", *arguments, code=REFUSED)
    assert store.pending()


def test_fields_are_set_over_the_initial_value(cli, store):
    @dataclass
    class Offer:
        amount: float
        text: str

    workflow = asking(store, Offer, initial=lambda: Offer(40, "Sorry"))
    assert '"Sorry"' in cli("pending").out
    assert "--reason" in cli("answer", "R", "q", "{}", "--reason", "x", code=REFUSED).err
    cli("answer", "R", "q", "--set", "amount=12,5")
    assert workflow.resume("R").output == Offer(12.5, "Sorry")


def test_a_quorum_is_counted(cli, store):
    asking(store, bool, quorum=2)
    assert "by=" in cli("answer", "R", "q", "yes", code=REFUSED).err
    assert "stays open until 2" in cli("answer", "R", "q", "yes", "--by", "billing").out
    assert cli("pending", "--json").data[0]["votes"] == {"billing": True} and "billing: true" in cli("pending").out
    assert cli("answer", "R", "q", "yes", "--by", "legal", "--json").data["open"] is False
    assert "from billing, legal" in cli("answer", "R", "q", "yes", "--by", "sales").out


def test_text_in_another_case_is_a_repeat(cli, store):
    asking(store, str)
    cli("answer", "R", "q", "Fine")
    assert cli("answer", "R", "q", " fine ", "--json").data == {
        "run_id": "R",
        "id": "q",
        "value": "Fine",
        "repeated": True,
    }
