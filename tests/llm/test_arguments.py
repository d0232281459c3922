"""Arguments of the wrong type that have one clear reading."""

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel

from perdure import agent, supervisor, tool
from perdure.testing import ScriptedModel
from support.agents import use, using


@dataclass
class Line:
    count: int
    sku: str


class Order(BaseModel):
    lines: list[Line]
    rush: bool | None = None


def received(hint, given):
    seen = []

    def take(value):
        seen.append(value)

    take.__annotations__ = {"value": hint}
    using([take], use("take", value=given)).run()
    return seen


@pytest.mark.parametrize(
    ("hint", "given", "expected"),
    [
        (int, "2", 2),
        (int, " 2.0", 2),
        (float, "2.5", 2.5),
        (bool, "False", False),
        (bool, 1, True),
        (str, 1042, "1042"),
        (int | None, "null", None),
        (int | str, "2", "2"),
        (Decimal, "2.10", Decimal("2.10")),
        (Literal["EUR", "USD"], "eur", "EUR"),
        (list[int], '["1", 2]', [1, 2]),
        (tuple[int, str], ["1", 2], (1, "2")),
        (dict[str, int], {"a": "1"}, {"a": 1}),
        (Line, '{"count": "1", "sku": "007"}', Line(1, "007")),
        (Order, {"lines": [{"count": "1", "sku": 7}], "rush": "true"}, Order(lines=[Line(1, "7")], rush=True)),
    ],
)
def test_a_clear_reading_is_accepted(hint, given, expected):
    assert repr(received(hint, given)) == repr([expected])


@pytest.mark.parametrize(
    ("hint", "given"),
    [
        *((int, given) for given in ("2.5", "1,000", "two", "", True, None, "9007199254740993.0")),
        (float, "nan"),
        (float, "1e999"),
        (float, "1,5"),
        (bool, 2),
        (str, 1.10),
        (str, True),
        (list[str], "a, b"),
        (Literal["Ab", "AB"], "ab"),
    ],
)
def test_any_other_is_sent_back(hint, given):
    assert received(hint, given) == []


def test_a_person_approves_the_corrected_arguments():
    @tool(approval=True)
    def pay(amount: int): ...

    assert using([pay], use("pay", amount="40")).run().pending[0].data["arguments"] == {"amount": 40}


def test_a_supervisors_arguments():
    def double(n: int):
        return 2 * n

    model = ScriptedModel(json.dumps({"agent": "double", "arguments": {"n": "2"}}), '{"agent": "done"}')
    assert supervisor(model, agent(double))() == 4


@pytest.mark.parametrize("blank", ["", " "])
def test_blank_text_does_not_lift_a_limit(blank):
    assert received(int | None, blank) == []
