from collections import deque
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pytest

from perdure._values import as_items, decode, encode
from values.support import canonical, python, refusal, round_trip

RECORD = np.dtype([("id", "u1"), ("at", "f8", (2,)), ("tag", "O"), ("inner", [("x", "i2")])], align=True)

ARRAYS = [
    *(np.arange(6, dtype=code).reshape(2, 3) for code in ("i1", "u8", ">i4", "f2", "f4", "c16", "m8[s]")),
    *(np.array(1.5), np.empty((0, 3)), np.array([True]), np.array(["é", ""]), np.array([b"a\0b"])),
    *(np.arange(12).reshape(3, 4).T[::2], np.array([np.nan, -np.inf]), np.array(["2020-01-01", "NaT"], "M8[D]")),
    *(np.array([[1], (2, 3), None], object), np.array(["a", "bc"], "T"), np.zeros(2, RECORD)),
]

SCALARS = [
    *(np.bool_(True), np.int8(-1), np.longlong(1), np.uint64(2**64 - 1), np.float32(0.1), np.float64("nan")),
    *(
        np.complex64(1j),
        np.str_(""),
        np.str_("a\0"),
        np.bytes_(b"a"),
        np.datetime64("NaT", "s"),
        np.zeros(1, RECORD)[0],
    ),
    *(np.timedelta64(3, "D"), pd.NA, pd.NaT, pd.Timedelta(1), pd.Period("2024Q1"), pd.Interval(0, 1.5, "both")),
    *(pd.Timestamp("2024-01-01 00:00:00.000000001"), pd.Timestamp("2024-10-27 01:30Z").tz_convert("Europe/Berlin")),
]

COLUMNS = {
    "int": pd.Series([1, 2], dtype="int32"),
    "float": pd.Series([np.nan, 0.5]),
    "text": pd.Series(["a", None]),
    "object text": pd.Series(["a", None], dtype=object),
    "object ints": pd.Series([1, 2], dtype=object),
    "object times": pd.Series([datetime(2020, 1, 1), datetime(2020, 1, 2)], dtype=object),
    "mixed": pd.Series([(1, [2]), Decimal("1.50")]),
    "string": pd.Series(["a", None], dtype="string[python]"),
    "arrow string": pd.Series(["a", None], dtype="string[pyarrow]"),
    "nullable": pd.Series([2**62 + 1, None], dtype="Int64"),
    "boolean": pd.Series([True, None], dtype="boolean"),
    "nullable float": pd.Series([0.5, None], dtype="Float32"),
    "category": pd.Series(pd.Categorical(["b", None], ["z", "b"], ordered=True)),
    "bins": pd.Series(pd.cut([1, 5], 2)),
    "naive": pd.Series(["2020-01-01", None], dtype="datetime64[s]"),
    "zoned": pd.Series(pd.date_range("2024-10-27 02:00+02:00", periods=2, freq="h").tz_convert("Europe/Berlin")),
    "span": pd.Series([timedelta(1), None]),
    "period": pd.Series(pd.period_range("2020-01", periods=2, freq="M")),
    "interval": pd.Series(pd.interval_range(0, 2)),
    "sparse": pd.Series([0, 1], dtype="Sparse[int]"),
    "arrow": pd.Series([[1], None], dtype=pd.ArrowDtype(pa.list_(pa.int8()))),
}

INDEXES = [
    pd.RangeIndex(10, 0, -5, name="n"),
    pd.Index([7, 7]),
    pd.Index([(1, 2), "a"], dtype=object, tupleize_cols=False),
    pd.date_range("2020-01-01", periods=2, freq="B", tz="Asia/Tokyo"),
    pd.timedelta_range("1D", periods=2),
    pd.MultiIndex.from_tuples([("b", 1), ("a", None)], names=["x", None]),
    *(pd.Index(COLUMNS[name], name=name) for name in ("text", "category", "period", "interval", "nullable")),
    pd.Index([1, 2], dtype="int8[pyarrow]"),
]

POLARS = pl.DataFrame(
    {
        "int": pl.Series([1, None], dtype=pl.Int8),
        "wide": pl.Series([2**100, None], dtype=pl.Int128),
        "float": [float("nan"), None],
        "text": ["a string longer than twelve bytes", None],
        "binary": [b"\xff", None],
        "category": pl.Series(["b", "a"], dtype=pl.Categorical),
        "enum": pl.Series(["b", None], dtype=pl.Enum(["z", "b"])),
        "decimal": [Decimal("1.50"), None],
        "date": [date(2020, 1, 1), None],
        "time": [time(1), None],
        "zoned": pl.Series([1, 2], dtype=pl.Datetime("ns", "Europe/Berlin")),
        "span": [timedelta(1), None],
        "list": [[date(2020, 1, 1)], []],
        "array": pl.Series([[1, 2], [3, 4]], dtype=pl.Array(pl.Int16, 2)),
        "struct": [{"a": 1}, None],
        "null": [None, None],
    }
)


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: array.dtype.name)
def test_arrays(array):
    restored = round_trip(array)
    assert (restored.dtype, restored.shape, repr(restored)) == (array.dtype, array.shape, repr(array))
    assert restored.flags.writeable


@pytest.mark.parametrize("scalar", SCALARS, ids=lambda scalar: type(scalar).__name__)
def test_scalars(scalar):
    assert repr(round_trip(scalar)) == repr(scalar)


@pytest.mark.parametrize("name", COLUMNS)
def test_pandas_series(name):
    for series in (COLUMNS[name].rename(("a", 1)), COLUMNS[name].iloc[:0]):
        pd.testing.assert_series_equal(round_trip(series), series, check_exact=True, check_index_type=True)


@pytest.mark.parametrize("index", INDEXES, ids=lambda index: type(index).__name__)
def test_pandas_labels(index):
    pd.testing.assert_index_equal(round_trip(index), index, exact=True)
    frame = pd.DataFrame([[1, "a"], [2, "b"]])
    frame.index = frame.columns = index
    pd.testing.assert_frame_equal(round_trip(frame), frame, check_index_type=True, check_column_type=True)


@pytest.mark.parametrize("frame", [pd.DataFrame(COLUMNS), pd.DataFrame(), pd.DataFrame(index=["a"])])
def test_pandas_frames(frame):
    frame = frame.set_flags(allows_duplicate_labels=False)
    frame.attrs = {"unit": "kg"}
    restored = round_trip(frame)
    pd.testing.assert_frame_equal(restored, frame, check_exact=True, check_index_type=True, check_column_type=True)
    assert restored.attrs == frame.attrs


@pytest.mark.parametrize("frame", [POLARS, POLARS.clear(), POLARS[1:], pl.DataFrame()], ids=lambda x: str(x.shape))
def test_polars_frames(frame):
    restored = decode(encode(frame, "frame"), strict=True)
    polars.testing.assert_frame_equal(restored, frame, check_exact=True)
    assert canonical(restored) == canonical(frame)


def test_polars_series():
    polars.testing.assert_series_equal(round_trip(POLARS["zoned"]), POLARS["zoned"])


def test_equal_data_compares_equal_however_it_was_made():
    grid = np.array([[1.0, np.nan], [3.0, 4.0]])
    assert canonical(grid) == canonical(np.asfortranarray([[1.0, -np.nan], [3.0, 4.0]])) != canonical(grid.T)

    frame = pd.DataFrame(COLUMNS)
    pieced = pd.concat([frame.iloc[:1], frame.iloc[1:]], ignore_index=True).astype(frame.dtypes)
    assert canonical(frame) == canonical(pieced) != canonical(frame.iloc[::-1].reset_index(drop=True))
    assert canonical(COLUMNS["nullable"]) == canonical(COLUMNS["nullable"] + 1 - 1)

    assert canonical(POLARS) == canonical(pl.concat([POLARS[:1], POLARS[1:]])) != canonical(POLARS.reverse())
    assert canonical(pl.Series([1, None]) + 1) == canonical(pl.Series([2, None]))


def test_what_would_change_is_refused():
    assert "subclass of ndarray" in refusal(np.ma.array([1], mask=[True]))
    assert "astype" in refusal(np.zeros(1, np.dtype("i4", metadata={"a": 1})))
    assert "size limit" in refusal(np.broadcast_to(0, (10**6, 10**6)))
    assert "['client'].items[0]" in refusal(pd.DataFrame({"client": [object()]}))
    assert "freq = None" in refusal(pd.bdate_range("2020-01-01", periods=3, freq="C", holidays=["2020-01-02"]))
    assert "'client' holds Python objects" in refusal(pl.DataFrame({"client": pl.Series([object()], dtype=pl.Object)}))
    assert "LazyFrame" in refusal(POLARS.lazy())


def test_a_reader_without_the_library_gets_opaque_and_keeps_the_bytes(tmp_path):
    (tmp_path / "blob").write_bytes(encode([np.ones(2), pd.DataFrame(COLUMNS), POLARS], "value").bytes())
    script = """
import pathlib, sys
sys.modules.update(numpy=None, pandas=None, polars=None, pyarrow=None)
from perdure._core import Blob
from perdure._values import decode, encode
blob = Blob(pathlib.Path("blob").read_bytes())
print(*(each.type_name for each in decode(blob)), encode(decode(blob), "value") == blob)
"""
    assert python("-c", script, cwd=tmp_path) == "numpy.ndarray pandas.DataFrame polars.DataFrame True"


@pytest.mark.parametrize("frame", [pd.DataFrame(COLUMNS), POLARS], ids=["pandas", "polars"])
def test_rows_are_storable_dicts(frame):
    rows = as_items(frame)
    assert [list(row) for row in rows] == [list(frame.columns)] * 2
    assert repr(round_trip(rows)) == repr(rows)


@pytest.mark.parametrize(
    "sequence", [[0, 1], (0, 1), range(2), deque([0, 1]), np.arange(2), pd.Series([0, 1], [5, 6]), pl.Series([0, 1])]
)
def test_the_items_of_a_sequence(sequence):
    assert round_trip(as_items(sequence)) == [0, 1]


@pytest.mark.parametrize("value", ["ab", b"ab", {"a": 1}, {1}, 1, None, iter([1]), np.array(1)])
def test_what_has_no_items(value):
    assert as_items(value) is None
