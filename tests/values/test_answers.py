import enum
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID

import jsonschema
import numpy as np
import pydantic
import pytest
from typing_extensions import NotRequired, TypedDict

from perdure._answers import build, describe_type, find_type, schema_of, to_plain
from perdure._base.errors import InvalidAnswer, InvalidArgument
from values.support import round_trip

T = TypeVar("T")


class Verdict(enum.Enum):
    YES = "yes"
    NO = "no"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: float
    y: float = 0.0


class Note(TypedDict):
    text: Annotated[str, "What to say"]
    due: "NotRequired[date]"


@dataclass
class Refund:
    amount: Decimal
    verdict: Verdict = Verdict.YES
    large: bool = field(init=False)

    def __post_init__(self):
        if self.amount < 0:
            raise ValueError("a refund cannot be negative")
        self.large = self.amount > 100


@dataclass
class Tree:
    children: "list[Tree]"


@dataclass
class Box(Generic[T]):
    items: list[T]


class Address(pydantic.BaseModel):
    zip_code: str = pydantic.Field(alias="zip", min_length=4)


class Delivery(pydantic.BaseModel):
    to: Address
    at: datetime
    count: int = 1
    within: timedelta = timedelta(days=1)

    @pydantic.model_validator(mode="before")
    @classmethod
    def unchanged(cls, data):
        return data


DELIVERY = {"to": {"zip": "1234"}, "at": "2030-01-01T09:00:00"}

FITTING = [
    *((None, {"a": [1]}), (Any, None), (bool, False), (int, 0), (float, 0.5), (str, ""), (int | None, None)),
    *((Literal["a", 1, True], True), (Literal[Verdict.NO], Verdict.NO), (float | int, 1), (Verdict, Verdict.NO)),
    *((Access, Access.READ | Access.WRITE), (Decimal, Decimal("1.50")), (UUID, UUID(int=1)), (date, date(2028, 2, 29))),
    *((time, time(9, 30)), (datetime, datetime(2028, 2, 29)), (datetime, datetime(2030, 1, 1, tzinfo=timezone.utc))),
    *((list, [1]), (Sequence[Point], [Point(1.0)]), (tuple[int, ...], (1, 2)), (tuple[int, str], (1, "a"))),
    *((tuple[()], ()), (tuple, (1,)), (set[int], {1, 2}), (frozenset[Verdict], frozenset({Verdict.NO}))),
    *((dict[int, date], {-1: date.max}), (dict[Verdict, int], {Verdict.YES: 1}), (dict, {"a": 1})),
    *((Note, {"text": "hi"}), (Note, {"text": "", "due": date.max}), (Refund, Refund(Decimal(500)))),
    *((Tree, Tree([Tree([])])), (Box[date], Box([date.max])), (Delivery, Delivery(**DELIVERY))),
    (tuple[Delivery, Delivery | Tree], (Delivery(**DELIVERY), Tree([]))),
    (Annotated[int, pydantic.Field(gt=0)], 1),
]

UNFITTING = [
    *((bool, 1), (bool, "yes"), (int, True), (int, 1.5), (int, "1"), (float, True), (str, None), (Literal[1], True)),
    *((Verdict, "YES"), (Access, 4), (Decimal, "NaN"), (Decimal, True), (UUID, "1"), (date, "2030-02-30")),
    *((datetime, "2030-02-29T00:00:00"), (datetime, "2030-01-01"), (time, "24:00"), (list[int], [1, "2"])),
    *((list[str], "ab"), (set[int], [1, 1]), (tuple[int, int], [1]), (dict[int, int], {"a": 1}), (int | None, "")),
    *((Note, {}), (Note, {"text": "", "other": 1}), (Point, [1, 2]), (Refund, {"amount": 1, "large": True})),
    *((Tree, {"children": [{}]}), (Box[int], {"items": ["a"]}), (Annotated[int, pydantic.Field(gt=0)], 0)),
    *((Delivery, DELIVERY | {"count": True}), (Delivery, DELIVERY | {"count": "1"}), (Address, {"zip": "1"})),
    (Delivery, DELIVERY | {"cuont": 2}),
]


def fits_schema(answer_type, plain):
    schema = json.loads(json.dumps(schema_of(answer_type), allow_nan=False))
    validator = jsonschema.Draft202012Validator
    validator.check_schema(schema)
    return validator(schema, format_checker=validator.FORMAT_CHECKER).is_valid(plain)


@pytest.mark.parametrize(("answer_type", "answer"), FITTING, ids=repr)
def test_an_answer_fits_its_schema_and_is_built_again(answer_type, answer):
    plain = json.loads(json.dumps(to_plain(answer)))
    assert fits_schema(answer_type, plain)
    assert repr(round_trip(build(answer_type, plain))) == repr(answer)
    assert repr(build(find_type(describe_type(answer_type), {}), plain)) == repr(answer)


@pytest.mark.parametrize(("answer_type", "plain"), UNFITTING, ids=repr)
def test_the_schema_and_the_builder_refuse_alike(answer_type, plain):
    assert not fits_schema(answer_type, plain)
    with pytest.raises(InvalidAnswer):
        build(answer_type, plain)


@pytest.mark.parametrize(
    ("answer_type", "plain", "expected"),
    [
        (float, 1, 1.0),
        (int, 3.0, 3),
        (Decimal, 19.99, Decimal("19.99")),
        (Point, {"x": 1}, Point(1.0, 0.0)),
        (time, "09:30:00.5Z", time(9, 30, 0, 500_000, timezone.utc)),
    ],
)
def test_plain_data_becomes_the_type(answer_type, plain, expected):
    assert fits_schema(answer_type, plain)
    assert repr(build(answer_type, plain)) == repr(expected)


def test_the_class_has_the_last_word():
    assert fits_schema(list[Refund], [{"amount": -1}])
    with pytest.raises(InvalidAnswer, match=r"answer\[0\] is not a valid Refund.*cannot be negative") as raised:
        build(list[Refund], [{"amount": -1}])
    assert isinstance(raised.value.__cause__, ValueError)


def test_schemas_are_plain_and_keep_descriptions():
    assert schema_of(None) == schema_of(Any) == {}
    assert schema_of(bool) == {"type": "boolean"}
    assert schema_of(Note)["properties"]["text"] == {"type": "string", "description": "What to say"}
    assert not fits_schema(Delivery, DELIVERY | {"to": {"zip": "1234", "city": "X"}})


@pytest.mark.parametrize(
    "answer_type", [bytes, complex, Callable, "int", 3, dict[Point, int], Box[bytes], Literal[b""]]
)
def test_an_unsupported_type_is_refused(answer_type):
    for function in (schema_of, describe_type):
        with pytest.raises(InvalidArgument, match="cannot be described in JSON"):
            function(answer_type)


@pytest.mark.parametrize("value", [object(), b"x", float("nan"), "\ud800", 2**64, {None: 1}, {1: 1, "1": 2}])
def test_what_json_cannot_hold_is_no_answer(value):
    with pytest.raises(InvalidAnswer, match=r"answer\[0\]"):
        to_plain([value])


def test_a_cycle_is_no_answer():
    cycle = []
    cycle.append(cycle)
    with pytest.raises(InvalidAnswer, match="contains itself"):
        to_plain(cycle)


def test_numpy_scalars_and_sets_become_plain():
    assert (
        repr(to_plain([np.bool_(True), np.int64(1), np.float64(0.5), set("cab")])) == "[True, 1, 0.5, ['a', 'b', 'c']]"
    )


def test_a_type_is_found_only_among_loaded_classes():
    text = describe_type(list[Refund]).replace(Refund.__module__, "elsewhere")
    assert find_type(text, {"elsewhere.Refund": Refund}) == list[Refund]
    for unknown in (text, "__import__('os')", '["eval", "1"]', "[]"):
        with pytest.raises(LookupError):
            find_type(unknown, {})
