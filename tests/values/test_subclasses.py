import ipaddress
import pathlib
import threading
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, UserString, defaultdict, deque
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from types import SimpleNamespace
from typing import Generic, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from langchain_core.language_models.fake_chat_models import FakeListChatModel
from langchain_core.output_parsers import StrOutputParser

from perdure import LlmAgent, MemoryStore, Opaque, Retrieval, Workflow
from perdure._core import Blob
from perdure._values import SchemaMismatch, decode, encode
from values.support import canonical, python, refusal, resume_elsewhere, round_trip

T = TypeVar("T")

ARGUMENTS = {
    str: ("a\0\ud800",),
    int: (2**70,),
    float: (-0.0,),
    complex: (1, -2),
    bytes: (b"\xff",),
    bytearray: (b"ab",),
    **{base: ([2, 1],) for base in (list, tuple, set, frozenset, UserList)},
    **{base: ({"b": 1, "a": 2},) for base in (dict, OrderedDict, Counter, UserDict)},
    defaultdict: (list, {"a": [1]}),
    deque: ([1, 2], 3),
    ChainMap: ({1: 2}, {1: 3}),
    UserString: ("text",),
    SimpleNamespace: (),
    Decimal: ("1.500",),
    Fraction: (1, 3),
    UUID: ("0" * 31 + "7",),
    date: (2024, 2, 29),
    time: (1, 2, 3, 4),
    datetime: (2024, 10, 27, 2, 30, 0, 0, ZoneInfo("Europe/Berlin")),
    timedelta: (-1, 2, 3),
    pathlib.PosixPath: ("a/b",),
    pathlib.PureWindowsPath: ("C:/a",),
    ipaddress.IPv6Address: ("fe80::1%eth0",),
    ipaddress.IPv4Network: ("192.0.2.1/32",),
    ipaddress.IPv4Interface: ("192.0.2.1/24",),
}


class Money(int):
    def __new__(cls, euros, *, currency):
        self = super().__new__(cls, euros * 100)
        self.currency = currency
        return self

    def __int__(self):
        return self // 100

    @cached_property
    def lock(self):
        return threading.Lock()


class Shouting(OrderedDict):
    def __setitem__(self, key, value):
        super().__setitem__(f"{key}!", value)

    def __iter__(self):
        return iter(())


class Masked(str):
    __slots__ = ("__owner", "unset")

    def __init__(self, text):
        self.__owner = "ann"

    def __str__(self):
        return f"{self.__owner}'s"


class Settings(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Dotted(dict):
    __slots__ = ()
    __getattr__ = dict.get
    __setattr__ = dict.__setitem__


class Tally(Counter, OrderedDict):
    pass


class Bag(list, Generic[T]):
    pass


@dataclass
class Batch(list):
    source: str


class Moment(datetime):
    pass


@pytest.mark.parametrize("base", ARGUMENTS, ids=lambda base: base.__name__)
def test_a_subclass_comes_back_with_its_attributes(base):
    value = type("Mine", (base,), {})(*ARGUMENTS[base])
    object.__setattr__(value, "note", ("kept", 1))
    restored = round_trip(value)
    assert (restored, repr(restored), restored.note) == (value, repr(value), ("kept", 1))


def test_no_code_of_the_class_changes_what_it_holds():
    money = Money(3, currency="EUR")
    assert money.lock
    assert (round_trip(money), vars(round_trip(money))) == (300, {"currency": "EUR"})
    shouting = Shouting(a=1, b=2)
    shouting.move_to_end("a!")
    assert list(OrderedDict.__iter__(round_trip(shouting))) == ["b!", "a!"]
    masked = round_trip(Masked("text"))
    assert (masked, str(masked), hasattr(masked, "unset")) == ("text", "ann's", False)
    assert round_trip(Dotted(a=1)).a == 1
    assert round_trip(Moment(2024, 1, 1, fold=1)).fold == 1


def test_items_that_are_attributes_stay_so():
    settings = round_trip(Settings(a=1))
    settings.b = 2
    assert settings == {"a": 1, "b": 2}


def test_further_bases_and_fields_are_kept():
    assert list(round_trip(Tally("bab")).items()) == [("b", 2), ("a", 1)]
    assert round_trip(Bag[int]([1])) == [1]
    batch = Batch("api")
    batch.append(1)
    assert (list(round_trip(batch)), round_trip(batch).source) == ([1], "api")
    assert round_trip(Retrieval("", ["id"], [(7,)])[0].row)["id"] == 7


def test_attributes_and_the_class_count_in_a_comparison():
    assert canonical(Money(1, currency="EUR")) != canonical(Money(1, currency="USD"))
    assert canonical(Bag([1])) != canonical([1])


def test_local_subclasses_of_one_name_are_told_apart():
    def measure(symbol):
        class Measure(float):
            unit = symbol

        return Measure

    assert [each.unit for each in round_trip([measure("m")(1), measure("s")(2)])] == ["m", "s"]


def test_what_would_not_come_back_is_refused():
    class Folded(dict):
        def __contains__(self, key):
            return super().__contains__(key.lower())

    class Temporary(str):
        def __del__(self):
            pass

    assert "its own __contains__" in refusal(Folded())
    assert "its own __repr__" in refusal(type("Cents", (int,), {"__repr__": lambda cents: "$1"})(100))
    assert "__del__" in refusal(Temporary())
    assert "['lock']" in refusal(Money(1, currency={"lock": threading.Lock()}))
    assert "subclass of float64" in refusal(type("Mine", (np.float64,), {})(1))
    assert "subclass of DataFrame" in refusal(type("Mine", (pd.DataFrame,), {})())
    assert "subclass of ndarray" in refusal(np.ma.array([1], mask=[True]))


def test_a_class_that_changed_its_base_no_longer_fits():
    with pytest.raises(SchemaMismatch, match="no longer extends tuple"):
        decode(encode(Opaque(f"{__name__}.Bag", {"value": (1,)}, "subclass"), "bag"), strict=True)


def test_without_its_class_a_value_is_a_copy_unless_it_acted_otherwise():
    bag = Bag([1])
    bag.source = "api"
    blob = encode([bag, Masked("text")], "values")
    script = f"""
from perdure._core import Blob
from perdure._values import Opaque, decode, encode
bag, masked = values = decode(Blob({blob.bytes()!r}))
assert (bag, bag.source, type(bag).__name__) == ([1], "api", "Bag")
assert type(masked) is Opaque
print(encode(values, "values").bytes().hex())
"""
    assert Blob(bytes.fromhex(python("-c", script))) == blob


def test_a_run_resumes_with_subclasses_that_the_process_has_not_loaded(tmp_path):
    source = """
    import sys

    def make():
        from langchain_core.messages import AIMessage

        class Label(str):
            pass

        label = Label("urgent")
        label.score = 0.9
        return {AIMessage("It ships.").text: label}

    def check(value):
        [(text, label)] = value.items()
        assert (text.upper(), label, label.score, value["It ships."]) == ("IT SHIPS.", "urgent", 0.9, "urgent")
        assert "langchain_core" not in sys.modules
    """
    resume_elsewhere(tmp_path, source)


def test_a_chain_can_be_a_model():
    chain = FakeListChatModel(responses=["It ships."]) | StrOutputParser()
    assert type(chain.invoke("hi")) is not str
    step = LlmAgent("a", lambda messages: chain.invoke(messages), "hi")
    assert Workflow("w", step, store=MemoryStore()).run().output == "It ships."
