import math
import random
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, UserString, defaultdict, deque
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from ipaddress import ip_address, ip_interface, ip_network
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import SimpleNamespace
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
import pytz
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from perdure import ErrorInfo
from perdure._base.errors import StoreError
from perdure._core import Blob
from perdure._values import Failed, Opaque, decode, encode
from values.support import canonical, python, round_trip

SAMPLES = [
    *(None, True, False, 0, -1, 2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 2**64, -(10**400)),
    *(0.0, -0.0, math.nan, math.inf, -math.inf, 5e-324, 1 - 2j),
    *("", "a\0b", "é😀", "\ud800", "\ud83d\ude00", b"", b"\xff\0", bytearray(b"ab")),
    *([], (), set(), frozenset(), {}, [(1,), [2]], {1, 2}, frozenset({(1, frozenset({2}))}), range(9, 0, -2)),
    {"z": 1, "a": 2, 3: 3, None: 4, (1, 2): 5, frozenset({1}): 6, b"k": 7, 1.5: 8, date(2020, 1, 1): 9},
    *(deque([1, 2], maxlen=5), deque(), OrderedDict(b=1, a=2), Counter(a=2, b=-1, c=0), ChainMap({1: 2}, {1: 3})),
    *(defaultdict(list, a=[1]), defaultdict(None), UserDict(a=1), UserList([1]), UserString("a")),
    *(Decimal("1.500"), Decimal("-0"), Decimal("NaN"), Decimal("-Infinity"), Decimal("1E+400"), Fraction(-1, 3)),
    *(UUID(int=7), Path("a/b c"), PurePosixPath("/x"), PureWindowsPath("C:/x"), Path("\udcff")),
    *(date.min, time(1, 2, 3, 4), time(1, tzinfo=ZoneInfo("Asia/Tokyo")), timedelta.min, timedelta.max, datetime.max),
    datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    datetime(2024, 1, 1, tzinfo=timezone.utc),
    datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=-3, seconds=1), "Odd")),
    *(ip_address("192.0.2.1"), ip_address("fe80::1%eth0"), ip_address("::ffff:192.0.2.1"), ip_network("192.0.2.1/32")),
    *(ip_network("2001:db8::/32"), ip_interface("192.0.2.1/24"), ip_interface("fe80::1%eth0/64")),
    *(SimpleNamespace(), SimpleNamespace(b=SimpleNamespace(c=(1,)), **{"not a name": 2})),
    Failed({"id": 1}, ErrorInfo("ValueError", "no")),
]

scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(st.characters(exclude_categories=())),
    st.binary(),
    st.decimals(allow_nan=False),
    st.uuids(),
    st.datetimes(timezones=st.sampled_from([None, timezone.utc, ZoneInfo("America/New_York")])),
    st.timedeltas(),
)
keys = st.recursive(scalars, lambda inner: st.lists(inner).map(tuple) | st.frozensets(inner), max_leaves=4)
values = st.recursive(
    keys,
    lambda inner: st.lists(inner) | st.lists(inner).map(deque) | st.sets(keys) | st.dictionaries(keys, inner),
    max_leaves=12,
)
quick = settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


def picture(value):
    """Equal only for values of the same types and contents throughout."""
    if isinstance(value, (set, frozenset)):
        return f"{type(value)}{sorted(map(picture, value))}"
    if isinstance(value, (list, tuple, deque, dict)):
        return f"{type(value)}{[picture(part) for part in (value.items() if isinstance(value, dict) else value)]}"
    return repr(value)


@pytest.mark.parametrize("value", SAMPLES, ids=lambda value: type(value).__name__)
def test_each_type_comes_back_exactly(value):
    assert repr(round_trip(value)) == repr(value)


@quick
@given(values)
def test_any_nesting_comes_back_exactly(value):
    assert picture(round_trip(value)) == picture(value)


@quick
@given(st.lists(values, max_size=4))
def test_a_list_is_its_items_back_to_back(items):
    items = items + items
    assert encode(items, "items").bytes()[1:] == b"".join(bytes(encode(item, "item", depth=1)) for item in items)


def test_damaged_bytes_read_as_something_or_raise_store_error():
    whole, chance, outcomes = encode(SAMPLES, "samples").bytes(), random.Random(1), set()
    for _ in range(1000):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.randrange(256)
        try:
            outcomes.add(type(decode(Blob(bytes(damaged)))))
        except StoreError:
            outcomes.add(StoreError)
    assert {list, StoreError} <= outcomes


def test_an_integer_too_long_to_print():
    assert round_trip(7**50_000) == 7**50_000


def test_a_moved_key_keeps_its_place():
    mapping = OrderedDict(a=1, b=2)
    mapping.move_to_end("a")
    assert list(round_trip(mapping)) == ["b", "a"]


def test_shared_parts_come_back_as_separate_copies():
    words = tuple(f"word {number}" for number in range(50))
    row = list(words)
    value = [{(words, 2), (words, 1), "x"}, words, row, row]
    restored = round_trip(value)
    assert restored == value
    assert restored[2] is not restored[3]


def test_a_later_change_does_not_alter_what_was_stored():
    live = [[1], bytearray(b"a")]
    blob = encode(live, "live")
    live[0].append(2)
    live[1][0] = 0
    decode(blob)[0].append(3)
    assert decode(blob) == [[1], b"a"]


@pytest.mark.parametrize(
    "value", [["tuple", [1]], ["object", "os.system", {}], {None: {"absent": ["a"]}}, b"\xd8\x1b\x82etuple\x80"]
)
def test_data_that_looks_like_the_encoding_stays_data(value):
    assert round_trip(value) == value


def test_a_kind_from_a_newer_version_is_kept():
    blob = Blob(b"\xd8\x1b\x82\x65later\x01")
    assert decode(blob) == Opaque("later", 1)
    assert encode(decode(blob), "value") == blob


def test_sets_are_stored_alike_in_every_process():
    script = "from perdure._values import encode; print(encode({'a', 'b', 'c', frozenset('def')}, 'k').bytes())"
    assert python("-c", script, PYTHONHASHSEED="1") == python("-c", script, PYTHONHASHSEED="2")


def test_comparison_ignores_order_and_the_bits_of_nan():
    assert canonical({"a": math.nan, "b": Counter("xy")}) == canonical({"b": Counter("yx"), "a": -math.nan})
    assert canonical([1, 2]) != canonical([2, 1])


def test_importing_loads_no_heavy_module():
    script = "import sys, perdure._values, perdure._answers; print(*sys.modules)"
    assert not {"numpy", "pandas", "polars", "pyarrow", "pydantic"} & set(python("-c", script).split())


def test_pytz_zones_keep_their_offset():
    for zone in (pytz.utc, pytz.timezone("Europe/Paris"), pytz.timezone("Etc/GMT+3"), pytz.FixedOffset(90)):
        moment = zone.localize(datetime(2024, 7, 1))
        assert round_trip(moment).tzinfo is moment.tzinfo


class Stubborn(Exception):
    def __init__(self, code, *, socket):
        super().__init__(code)

    def __str__(self):
        raise RuntimeError


def test_an_exception_reads_back_as_plain_data():
    try:
        raise KeyError("sku")
    except KeyError as error:
        raised, stubborn = decode(encode([error, Stubborn(1, socket=object())], "errors"), strict=True)
    assert str(raised) == "KeyError: 'sku'"
    assert 'raise KeyError("sku")' in raised.traceback
    assert stubborn == ErrorInfo("Stubborn", "<unprintable>")


def test_an_error_text_is_valid_and_short():
    message = ErrorInfo.of(ValueError("\ud800" + "x" * 10**6 + "end")).message
    assert message.encode().startswith(b"\\ud800x")
    assert message.endswith("end")
    assert len(message) < 10_000


def test_a_failure_written_by_the_core_reads_as_failed():
    # The bytes that the Rust tests expect of `Blob::failed`.
    written = "d81b82666661696c6564a2646974656df6656572726f72d81b82656572726f72a364747970656145676d657373616765616d"
    assert decode(Blob(bytes.fromhex(written + "6974726163656261636b60"))) == Failed(None, ErrorInfo("E", "m"))
