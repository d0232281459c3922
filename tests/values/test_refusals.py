import io
import threading
import time
from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any

import pytest

from perdure._base.errors import InvalidArgument, UnstorableValue
from perdure._values import decode, encode, set_value_limits
from values.support import refusal, round_trip


@dataclass
class Box:
    content: Any


@pytest.fixture(autouse=True)
def default_limits():
    yield
    set_value_limits(max_bytes=64 * 2**20, max_depth=200)


def nested(levels, wrap=lambda inner: [inner]):
    value = 0
    for _ in range(levels):
        value = wrap(value)
    return value


def test_the_error_names_the_key_the_path_and_the_fix():
    message = refusal({"lines": [1, Box({7: threading.Lock()})]}, "order")
    assert message.startswith("Cannot store 'order' at order['lines'][1].content[7]: it is a _thread.lock")
    assert "register_type" in message


def test_the_path_leads_into_keys_and_sets():
    assert "at value<key>[1]<member>:" in refusal({(1, frozenset({object()})): 2})


def test_state_that_would_be_lost_is_refused():
    tagged = OrderedDict()
    tagged.source = "api"
    assert "'source'" in refusal(tagged)
    assert "factory" in refusal(defaultdict(lambda: 1))
    assert "subclass of tuple" in refusal(time.gmtime(0))
    assert "at value.tzinfo" in refusal(datetime(2020, 1, 1, tzinfo=type("Zone", (tzinfo,), {})()))
    assert "extends a built-in" in refusal(dataclass(type("Lines", (io.StringIO,), {}))())


def test_an_iterator_is_refused_unread():
    numbers = iter([1])
    assert "list(...)" in refusal(numbers)
    assert list(numbers) == [1]


@pytest.mark.parametrize("padding", ["", "x" * 10**6], ids=["small", "large"])
def test_a_cycle_is_named(padding):
    box = Box([padding])
    box.content.append(box)
    assert "at value['a'].content[1]: it contains itself" in refusal({"a": box})


@pytest.mark.parametrize("wrap", [lambda inner: [inner], lambda inner: {"k": inner}, Box])
def test_the_depth_limit_is_exact(wrap):
    round_trip(nested(200, wrap))
    assert "depth limit of 200" in refusal(nested(201, wrap))
    assert len(refusal(nested(2000, wrap))) < 400
    with pytest.raises(UnstorableValue):
        encode(nested(200, wrap), "item", depth=1)


def test_a_shared_part_is_measured_at_each_depth():
    shared = nested(199)
    assert "depth limit" in refusal([shared, [shared]])


def test_the_deepest_setting_works_on_a_thread():
    set_value_limits(max_depth=500)
    results = []
    thread = threading.Thread(target=lambda: results.append(decode(encode(nested(500, Box), "deep"))))
    thread.start()
    thread.join()
    assert encode(results[0], "deep") == encode(nested(500, Box), "deep")


@pytest.mark.parametrize("wrap", [lambda x: [x, x], lambda x: Box((x, x)), lambda x: frozenset({(x, 1), (x, 2)})])
def test_a_value_that_expands_exponentially_is_refused_at_once(wrap):
    value = nested(60, wrap)
    started = time.process_time()
    message = refusal(value)
    assert time.process_time() - started < 2
    assert "size limit of 64 MiB" in message


def test_the_size_limit_is_exact_and_can_be_changed():
    set_value_limits(max_bytes=100)
    assert len(encode("x" * 98, "text")) == 100
    for value in ("x" * 99, "é" * 50, b"x" * 99, 2**1000, [0] * 99, bytearray(101)):
        assert "size limit of 100 bytes" in refusal(value)


@pytest.mark.parametrize("limits", [{"max_bytes": 0}, {"max_bytes": 1.5}, {"max_depth": 501}, {"max_depth": True}])
def test_a_bad_limit_is_refused(limits):
    with pytest.raises(InvalidArgument, match="must be an integer from 1"):
        set_value_limits(**limits)
