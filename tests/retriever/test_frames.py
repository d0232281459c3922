"""pandas and polars frames as a retriever's tables."""

import enum
import gc
import os
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import pandas
import polars
import pytest

from perdure import InvalidArgument, SqlRetriever
from perdure._retriever.frames import FrameDatabase


class Mood(enum.Enum):
    GLAD = "glad"
    SAD = 2


@dataclass
class Label:
    mood: Mood
    score: float


def query(frame, sql="select * from t"):
    return SqlRetriever({"t": frame}, None).query(sql)


NOON = datetime(2024, 1, 31, 12)
COLUMNS = [
    (["007", None], "TEXT", "007"),
    ([True, None], "BOOLEAN", 1),
    ([0.5, float("nan")], "REAL", 0.5),
    ([Decimal("2.00"), None], "REAL", 2.0),
    ([date(2024, 1, 31), None], "DATE TEXT", "2024-01-31"),
    ([datetime(2024, 1, 31), None], "DATE TEXT", "2024-01-31"),
    ([NOON, None], "DATETIME TEXT", "2024-01-31 12:00:00"),
    ([NOON.replace(tzinfo=timezone(timedelta(hours=2))), None], "UTC DATETIME TEXT", "2024-01-31 10:00:00"),
    ([time(9, 30), None], "TIME TEXT", "09:30:00"),
    ([timedelta(minutes=2), None], "SECONDS REAL", 120.0),
    ([[1.5, float("nan")], None], "JSON TEXT", "[1.5, null]"),
    ([{"tea": "é"}, None], "JSON TEXT", '{"tea": "é"}'),
    ([b"\0", None], "BLOB", b"\0"),
]


@pytest.mark.parametrize("library", [pandas, polars], ids=["pandas", "polars"])
def test_each_column_has_a_true_type_and_missing_values_are_null(library):
    frame = library.DataFrame({f"c{number}": values for number, (values, *_) in enumerate(COLUMNS)})
    retriever = SqlRetriever({"t": frame}, None)
    first, second = retriever.query("select * from t").rows
    assert [(type(it), it) for it in first] == [(type(stored), stored) for *_, stored in COLUMNS]
    assert set(second) == {None}
    schema = retriever.describe().upper().replace('"', "")
    assert [kind for number, (_, kind, _) in enumerate(COLUMNS) if f"C{number} {kind}" not in schema] == []


def test_dates_compare_with_a_day_and_with_a_year():
    frame = pandas.DataFrame({"day": pandas.to_datetime(["2023-12-31", "2024-01-31"]), "at": [NOON, NOON]})
    sql = "select day = '2024-01-31', day < '2024', strftime('%m', day), date(at, '+1 day') from t"
    assert query(frame, sql).rows == [(0, 1, "12", "2024-02-01"), (1, 0, "01", "2024-02-01")]


def test_dtypes_and_objects():
    frame = pandas.DataFrame(
        {
            "count": pandas.array([2**62 + 1, None], "Int64"),
            "narrow": pandas.Series([0.1, None], dtype="float32"),
            "nullable": pandas.array([0.1, None], "Float32"),
            "kind": pandas.Categorical(["007", None]),
            "mixed": ["007", 7],
            "mood": [Mood.GLAD, Mood.SAD],
            "label": [Label(Mood.GLAD, 0.5), pandas.NA],
        }
    )
    assert query(frame).rows == [
        (2**62 + 1, 0.1, 0.1, "007", "007", "glad", '{"mood": "glad", "score": 0.5}'),
        (None, None, None, None, 7, "SAD", None),
    ]
    assert query(polars.Series("x", [0.1], polars.Float32).to_frame()).rows == [(0.1,)]


@pytest.mark.parametrize(
    ("value", "stored", "said"), [(2**64 - 1, str(2**64 - 1), "stored as text"), (Decimal(1) / 3, 1 / 3, "rounds")]
)
def test_numbers_that_sqlite_cannot_hold_give_a_warning(value, stored, said):
    with pytest.warns(UserWarning, match=f"'t.x'.*{said}"):
        assert query(pandas.DataFrame({"x": [value]})).rows == [(stored,)]


SALES = pandas.DataFrame({"tea": ["a", "b"], "cups": [1, 2]})


@pytest.mark.parametrize(
    ("frame", "last"),
    [
        (SALES, {"tea": "b", "cups": 2}),
        (SALES.set_index("tea"), {"tea": "b", "cups": 2}),
        (SALES.set_index("tea", drop=False), {"tea": "b", "cups": 2}),
        (SALES.set_axis([2023, 2024]), {"index": 2024, "tea": "b", "cups": 2}),
        (SALES[1:].rename(columns={"tea": "Index"}), {"index_": 1, "Index": "b", "cups": 2}),
        (SALES.set_index("tea", append=True), {"level_0": 1, "tea": "b", "cups": 2}),
        (SALES.groupby("tea").agg({"cups": ["sum", "count"]}), {"tea": "b", "cups_sum": 2, "cups_count": 1}),
        (SALES.set_axis([0, 'a "b"'], axis=1), {"0": "b", 'a "b"': 2}),
    ],
)
def test_an_index_is_kept_unless_it_only_counts_the_rows(frame, last):
    assert dict(query(frame)[-1].row) == last


@pytest.mark.parametrize("frame", [SALES[:0], polars.DataFrame(schema={"tea": str, "cups": int})])
def test_an_empty_frame_keeps_its_types(frame):
    schema = SqlRetriever({"t": frame}, None).describe().upper().replace('"', "")
    assert "TEA TEXT" in schema and "CUPS INTEGER" in schema and query(frame).rows == []


@pytest.mark.parametrize(
    ("frames", "fix"),
    [
        (SALES, '{"reviews": frame}'),
        ({}, '{"reviews": frame}'),
        ({"t": SALES.tea}, "to_frame"),
        ({"t": polars.LazyFrame({"a": [1]})}, "collect"),
        ({"t": "teas.csv"}, "read_csv"),
        ({"t": SALES, "T": SALES}, "rename one"),
        ({"t": SALES.set_axis(["tea", "Tea"], axis=1)}, "'tea' and 'Tea'"),
        ({"t": SALES.rename_axis("cups")}, "'cups' and 'cups'"),
        ({"t": pandas.DataFrame()}, "no columns"),
        ({"sqlite_t": SALES}, "change its name"),
        ({"perdure_t": SALES}, "rename"),
    ],
)
def test_what_cannot_be_a_table_is_refused(frames, fix):
    with pytest.raises(InvalidArgument) as refusal:
        SqlRetriever(frames, None)
    assert fix in str(refusal.value)


def test_the_file_is_private_and_only_its_own_process_removes_it(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    own, inherited = FrameDatabase({"t": SALES}), FrameDatabase({"t": SALES})
    paths = [own.path, inherited.path]
    assert os.stat(os.path.dirname(own.path)).st_mode & 0o077 == 0
    del own
    gc.collect()
    with monkeypatch.context() as forked:
        forked.setattr(os, "getpid", lambda: -1)
        del inherited
    assert list(map(os.path.exists, paths)) == [False, True]
