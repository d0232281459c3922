"""How a frame's index reaches the items of a `for_each`."""

import pandas as pd
import polars as pl
import pytest

from perdure import InvalidArgument, RunFailed, SqlStore, Workflow, agent, child, for_each, human
from perdure.testing import check_recovery
from snapshots.long_runs import noise, snapshot_kinds

DAYS = pd.date_range("2030-01-01", periods=2, tz="Europe/Lisbon")
INDEXES = {
    "named": pd.Index([7, 3], name="id"),
    "duplicates": pd.Index(["a", "a"]),
    "levels": pd.MultiIndex.from_arrays([["x", "y"], DAYS]),
    "times": DAYS,
    "periods": pd.period_range("2030-01", periods=2, freq="M"),
    "intervals": pd.interval_range(0, 2),
}


@agent(output_key="pair")
def pair(label, item):
    return label, item


def pairs(step=pair, **options):
    return Workflow("w", for_each("rows", step, index_key="label", name="each"), **options)


@pytest.mark.parametrize("kind", INDEXES)
def test_each_item_finds_its_label_and_stays_as_it_was(kind):
    frame = pd.DataFrame({"n": [1, 2]}, index=INDEXES[kind])
    run = pairs().run({"rows": frame})
    assert run.output == [(frame.index[0], {"n": 1}), (frame.index[1], {"n": 2})]
    assert "label" not in run.scope
    items = run.items("each")
    assert [repr(item.index_label) for item in items] == [repr(label) for label, _ in run.output]
    pd.testing.assert_index_equal(items.to_pandas().index, frame.index)
    items.reverse()
    assert list(items.to_pandas().index) == list(frame.index[::-1])
    assert pairs().run({"rows": frame["n"]}).output == list(frame["n"].items())


@pytest.mark.parametrize("rows", [["a", "b"], ("a", "b"), pl.Series(["a", "b"])], ids=type)
def test_without_an_index_the_label_is_the_position(rows):
    run = pairs().run({"rows": rows})
    assert run.output == [(item.index_label, item.item) for item in run.items("each")] == [(0, "a"), (1, "b")]


def test_the_label_reaches_children_and_survives_a_crash_anywhere():
    rows = pd.Series([1, 2], index=INDEXES["named"])
    assert pairs(child(Workflow("kid", pair))).run({"rows": rows}).output == [(7, 1), (3, 2)]
    assert pairs().input_keys == ["rows"]
    check_recovery(pairs(), {"rows": rows})


def test_the_label_is_kept_by_a_snapshot_and_a_fork(new_database):
    url = new_database("sqlite")
    rows = pd.Series(range(20), index=range(1280, 1300))
    # These results bring on a snapshot while some items have not begun.
    bulky = agent(lambda item: noise(item, 40_000), name="bulky")
    steps = [bulky, human("ok", prompt="{label}?"), agent(lambda label, ok: label // ok, name="divide")]

    def build(store):
        each = for_each("rows", steps, index_key="label", concurrency=1, on_failure="collect", name="each")
        return Workflow("w", each, store=store)

    with SqlStore(url) as store:
        asked = build(store).run({"rows": rows}, run_id="r").pending
        store.complete_many(("r", each.id, int(each.prompt != "1299?")) for each in asked)
    assert snapshot_kinds(url)
    with SqlStore(url) as store:
        assert build(store).resume("r").output[:19] == list(rows.index[:19])
        assert [each.prompt for each in build(store).fork("r", "each", only_failed=True).pending] == ["1299?"]


def test_columns_that_share_a_name_are_named():
    with pytest.raises(RunFailed, match="several columns named 'n'; rename"):
        pairs().run({"rows": pd.DataFrame([[1, 2]], columns=["n", "n"])})


def test_the_index_cannot_replace_the_item():
    with pytest.raises(InvalidArgument, match="both 'item'"):
        for_each("rows", pair, index_key="item")
