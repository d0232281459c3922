"""A value of each kind that format 1 can hold, and an answer of each type."""

import enum
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address
from pathlib import PurePosixPath
from typing import Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pandas
import polars
import pydantic
import pytz
from dateutil import tz
from typing_extensions import TypedDict

from perdure import (
    ChatReply,
    Content,
    ErrorInfo,
    Failed,
    FailedQuery,
    ModelCall,
    Retrieval,
    Status,
    ToolCall,
    Usage,
    register_type,
)


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Colour(str, enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: int


class Address(TypedDict):
    city: str


@dataclass
class Order:
    size: Size
    price: Decimal


@dataclass
class Bill:
    usage: Usage
    status: Status


class Review(pydantic.BaseModel):
    approved: bool
    stars: int = pydantic.Field(3, le=5)


class Sku(str):
    """A subclass of `str`, which format 1 holds only if it is registered."""


register_type(Sku, str, Sku)
register_type(IPv4Address, int, IPv4Address)

REPLY = ChatReply("Hello.", Usage(3, 4), (ToolCall("1", "refund", '{"amount": 40}'),), "small")
FOUND = Retrieval("select n from t", ["n"], [(1,), (2,)], True, [FailedQuery("select m from t", "no column m")])

OWN_VALUES = {
    "status": Status.WAITING,
    "usage": Usage(10, 20),
    "reply": REPLY,
    "tool_call": REPLY.tool_calls[0],
    "model_call": ModelCall("openai", "small", [{"role": "user", "content": "Hi"}], REPLY, 0.5),
    "retrieval": FOUND,
    "content": Content(["n"], (1,)),
    "error_info": ErrorInfo("KeyError", "'a'", "Traceback"),
    "failed": Failed(Usage(1, 2), ErrorInfo("KeyError", "'a'")),
    "own_in_a_class": Bill(Usage(5, 6), Status.FAILED),
    # A set's members are stored in the order of their bytes, which hold the names of their classes.
    "own_in_a_set": {Usage(1, 2), Status.QUEUED, REPLY.tool_calls[0], ErrorInfo("E", "m"), Size.SMALL},
    "own_as_keys": {Usage(1, 2): 1, Status.QUEUED: 2, ErrorInfo("E", "m"): 3},
}

VALUES = OWN_VALUES | {
    "plain": [None, True, -(2**70), -0.5, float("nan"), "é\0\ud800", b"\xff"],
    "containers": [(1,), {"b", "a"}, {(3,): frozenset({4})}, {"z": 1, "a": 2}],
    "collections": [OrderedDict(b=1, a=2), Counter("aab"), defaultdict(list, a=[1]), deque([1], 2)],
    "standard": [bytearray(b"a"), 1j, range(3), Decimal("1.10"), Fraction(1, 3), UUID(int=4), PurePosixPath("a/b")],
    "times": [date(2026, 1, 2), time(3, 4), timedelta(5), datetime(2026, 1, 2, 3)],
    "zones": [
        datetime(2026, 7, 1, tzinfo=zone)
        for zone in (timezone.utc, ZoneInfo("Europe/Oslo"), pytz.utc, tz.tzutc(), tz.tzoffset("X", 3600))
    ]
    + [pytz.timezone("Asia/Tokyo").localize(datetime(2026, 7, 1))],
    "enums": [Size.LARGE, Colour.RED],
    "named_tuple": Point(1, 2),
    "dataclass": Order(Size.LARGE, Decimal("1.10")),
    "pydantic": Review(approved=True),
    "registered": [Sku("A-1"), IPv4Address("192.0.2.1")],
    "numpy": [numpy.arange(6, dtype="int16").reshape(2, 3), numpy.float32(0.5), numpy.str_("a")],
    "frame": pandas.DataFrame(
        {
            "n": range(100),
            "text": ["word " * 12] * 100,
            "kind": pandas.Categorical(["a", "b"] * 50),
            "objects": [Decimal(1), Usage(1, 2)] * 50,
            "arrow": pandas.array([1, None] * 50, "int32[pyarrow]"),
        },
        index=pandas.date_range("2026-01-01", periods=100, tz="UTC"),
    ),
    "series": pandas.Series([1.5, None], ["a", "b"], name="price"),
    "polars": polars.DataFrame({"n": [1, None], "text": ["a", "b"]}),
}

#: Each type with an answer.
ANSWERS = {
    "bool": (bool, False),
    "int": (int, 2**62),
    "float": (float, 1.5),
    "str": (str, "Zoë"),
    "decimal": (Decimal, Decimal("1.10")),
    "uuid": (UUID, UUID(int=7)),
    "date": (date, date(2026, 1, 2)),
    "datetime": (datetime, datetime(2026, 1, 2, 3, tzinfo=timezone.utc)),
    "literal": (Literal["yes", "no"], "no"),
    "enum": (Size, Size.SMALL),
    "union": (int | None, None),
    "list": (list[Size], [Size.LARGE, Size.SMALL]),
    "dict": (dict[str, int], {"b": 1, "a": 2}),
    "named_tuple": (Point, Point(1, 2)),
    "typed_dict": (Address, {"city": "Oslo"}),
    "dataclass": (Order, Order(Size.SMALL, Decimal(2))),
    "pydantic": (Review, Review(approved=False, stars=1)),
    "usage": (Usage, Usage(1, 2)),
    "status": (Status, Status.CANCELLED),
    "untyped": (None, {"a": (1, b"2")}),
    "untyped_reply": (None, REPLY),
}
