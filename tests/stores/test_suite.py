import asyncio

import pytest

from perdure import InvalidArgument, NoSuchRun, RunFailed, Workflow, parallel
from support.steps import gate

HOSTILE = ["'; DROP TABLE perdure_runs; --", "%", "_", '"', "\\", "?", "$1", "a.b", "\U0001f600"]


def ids(runs):
    return [run.id for run in runs]


@pytest.fixture
def waits(any_store):
    return Workflow("waits", gate(), store=any_store)


@pytest.fixture
def filled(any_store, waits):
    waits.run(run_id="z", labels={"tenant": "a", "team": "x"})
    Workflow("ends", lambda: 1, store=any_store).run(run_id="y", labels={"tenant": "a"})
    with pytest.raises(RunFailed):
        Workflow("ends", lambda: 1 / 0, store=any_store).run(run_id="x", labels={"tenant": "b", "team": "x"})
    Workflow("two", parallel(gate("a"), gate("b")), store=any_store).run(run_id="w")
    return any_store


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "zyxw"),
        ({"newest_first": True}, "wxyz"),
        ({"status": "waiting"}, "zw"),
        ({"status": ["failed", "completed"]}, "yx"),
        ({"workflow": "ends"}, "yx"),
        ({"workflow": "ENDS"}, ""),
        ({"labels": {"tenant": "a"}}, "zy"),
        ({"labels": {"tenant": "a", "team": "x"}}, "z"),
        ({"labels": {"team": "a"}}, ""),
        ({"limit": 0}, ""),
        ({"after": "y"}, "xw"),
        ({"status": "failed", "limit": 1}, "x"),
        ({"newest_first": True, "after": "x", "limit": 1}, "y"),
    ],
    ids=str,
)
def test_listing_runs(filled, options, expected):
    assert ids(filled.runs(**options)) == list(expected)


def test_listing_questions(filled, call):
    assert [question.run_id for question in call(filled.pending)] == list("zww")
    assert ids(call(filled.pending, labels={"team": "x"})) == ["ok"]
    call(filled.complete, "w", "a", True)
    assert ids(call(filled.pending, workflow="two")) == ["b"]


@pytest.mark.parametrize("method", ["runs", "pending"])
@pytest.mark.parametrize("limit", [1, 2, 3])
def test_pages_cover_everything_once(filled, method, limit):
    listing, seen = getattr(filled, method), []
    while page := listing(limit=limit, after=seen[-1] if seen else None):
        assert len(page) <= limit
        seen += page
    assert ids(seen) == ids(listing())


def test_paging_goes_on_after_a_deleted_run(filled):
    last = filled.get("y")
    asyncio.run(filled.adelete("y"))
    assert ids(filled.runs(after=last)) == ["x", "w"]


def test_a_long_listing_keeps_the_order_of_creation(any_store, waits):
    made = [waits.run().id for _ in range(210)]
    assert ids(any_store.runs()) == [question.run_id for question in any_store.pending()] == made


def test_subtly_different_ids_are_different_runs(any_store, waits):
    names = ["a", "A", "a ", " a", "\u00e9", "e\u0301", "1", "01", "1.0", "x" * 512, "x" * 511, *HOSTILE]
    for name in names:
        waits.run({"name": name}, run_id=name)
    assert [any_store.get(name).scope["name"] for name in names] == ids(any_store.runs()) == names


def test_labels_are_only_data(any_store, waits):
    for text in HOSTILE:
        waits.run(run_id=text, labels={text: "v", "k": text})
    for text in HOSTILE:
        assert ids(any_store.runs(labels={text: "v"})) == ids(any_store.runs(labels={"k": text})) == [text]
        assert any_store.get(text).labels == {text: "v", "k": text}


@pytest.mark.parametrize("text", ["a\0b", "a\ud800"], ids=["nul", "surrogate"])
def test_odd_text_is_kept_exactly_or_refused(any_store, waits, text):
    try:
        waits.run(run_id=text, labels={"k": text})
    except InvalidArgument:
        assert any_store.runs() == []
    else:
        assert ids(any_store.runs(labels={"k": text})) == [text]


def test_delete_forgets_a_run_and_frees_its_id(filled, waits, call):
    for _ in range(2):
        asyncio.run(filled.adelete("z"))
    with pytest.raises(NoSuchRun):
        call(filled.get, "z")
    assert filled.pending(workflow="waits") == []
    assert waits.run({"other": 1}, run_id="z").scope == {"other": 1}
    assert ids(filled.runs(labels={"team": "x"})) == ["x"]


@pytest.mark.parametrize("options", [{"status": "done"}, {"limit": -1}, {"labels": {"a": 1}}])
def test_bad_filters_are_refused(any_store, options):
    with pytest.raises(InvalidArgument):
        any_store.runs(**options)
