"""Unfinished steps, large batches and frames, in a notebook, a terminal and a browser."""

import html
import json
import re

import pandas as pd
import polars as pl
import pytest

from perdure import (
    LlmAgent,
    MemoryStore,
    RunFailed,
    SqlStore,
    Usage,
    Workflow,
    agent,
    first,
    for_each,
    human,
    loop,
    parallel,
    sequence,
    switch,
    tool,
    when,
)
from perdure._cli import main
from perdure.testing import ScriptedModel
from support.agents import tell, use
from support.pages import signed_in

HOSTILE = "<script>\x1b[2J"


def text_of(page):
    return html.unescape(" ".join(re.sub(r"<[^>]*>", " ", page).split()))


def statuses(run):
    return dict(re.findall(r"<title>([^<]*): (\w+)</title>", run._repr_html_()))


def step(name):
    return agent(lambda: 1, name=name)


@pytest.fixture(scope="module")
def half_done(tmp_path_factory):
    """A store whose run has been interrupted after 121 of its 2,000 items, and two others that have failed."""

    def rate(item, ctx):
        if item == 123:
            raise KeyboardInterrupt
        ctx.add_usage(Usage(10, 1))
        if item in (3, 40):
            raise ValueError(HOSTILE)

    path = tmp_path_factory.mktemp("batch") / "runs.db"
    with SqlStore(path) as store:
        workflow = Workflow("w", step("load"), for_each("rows", rate, concurrency=1, name="each"), store=store)
        with pytest.raises(KeyboardInterrupt):
            workflow.run({"rows": list(range(2000))}, run_id="r")
    with SqlStore(path) as store:
        yield path, store


SUMMARY = "121 of 2,000, 2 failed; 1,230 tokens in, 123 out"


def test_a_notebook_counts_the_items_and_folds_their_rows(half_done):
    run = half_done[1].get("r")
    assert repr(run).endswith("status='queued', items={'each': '121 of 2,000, 2 failed'})")
    for page in (run._repr_html_(), run.items("each")._repr_html_()):
        assert SUMMARY in text_of(page) and "[3], [40] ValueError: <script>" in text_of(page)
        assert len(page) < 6000 and "<script>" not in page
    assert "123 records of its items" in run._repr_html_()
    assert statuses(run) == {"load": "completed", "each": "unfinished", "rate": "failed"}


def test_the_command_line_does_the_same(half_done, capsys):
    assert main(["show", "r", "--store", str(half_done[0])]) == 0
    shown = capsys.readouterr().out
    assert f"each: {SUMMARY}" in shown and "[3], [40]  ValueError" in shown and "123 records" in shown
    assert shown.count("\n") < 25 and "\x1b" not in shown
    assert main(["show", "r", "--json", "--store", str(half_done[0])]) == 0
    data = json.loads(capsys.readouterr().out)
    (batch,) = data["batches"]
    assert (batch["completed"], batch["failed"][1]["indices"], len(data["history"])) == (121, [40], 124)


def test_the_page_of_a_run_does_the_same_and_unfolds(half_done):
    with signed_in(half_done[1]) as client:

        def follow(page, words):
            return client.get(html.unescape(re.search(f'href="([^"]*)">{words}', page)[1])).text

        page = client.get("/run?id=r").text
        assert SUMMARY in text_of(page) and "[3], [40] ValueError: <script>" in text_of(page)
        assert "<script>" not in page and "rate[" not in page
        unfolded = follow(page, "123 records")
        assert "rate[122]" in unfolded and "rate[22]" in follow(unfolded, "Earlier")


def around_gate(kind):
    gate, before = human("ok", prompt="?"), step("before")
    match kind:
        case "when":
            return when(lambda: True, before, gate, name="it")
        case "switch":
            return switch(lambda: 1, {1: [before, gate]}, name="it")
        case "loop":
            return loop(before, gate, max_iterations=1, name="it")
        case "parallel":
            return parallel(before, gate, name="it")
        case "first":
            return first(sequence(before, gate), name="it")
        case "sequence":
            return sequence(before, gate, name="it")
        case "workflow":
            return Workflow("it", before, gate)
        case "for_each":
            return for_each("rows", [before, gate], name="it")
        case "llm_agent":
            pay = tool(lambda: 1, name="pay", approval=True)
            return LlmAgent("it", ScriptedModel(use("pay"), tell), "?", tools=[pay])


@pytest.mark.parametrize(
    "kind", ["when", "switch", "loop", "parallel", "first", "sequence", "workflow", "for_each", "llm_agent"]
)
def test_a_step_is_ticked_only_once_all_in_it_has_ended(kind):
    workflow = Workflow("w", around_gate(kind), human("later", prompt="?"), store=MemoryStore())
    run = workflow.run({"rows": [1]})
    assert statuses(run)["it"] == "unfinished"
    run.pending[0].complete(True)
    assert statuses(workflow.store.get(run.id))["it"] == "unfinished"
    after = statuses(workflow.resume(run.id))
    assert after["it"] == "completed" and "unfinished" not in after.values()


def test_a_step_inside_a_batch_is_ticked_once_every_item_has_passed_it():
    each = for_each("rows", [parallel(step("a"), name="before"), human("ok", prompt="?"), step("after")], name="each")
    workflow = Workflow("w", each, store=MemoryStore())
    run = workflow.run({"rows": [1, 2]})
    run.pending[0].complete(True)
    run = workflow.resume(run.id)
    ticked = {"before": "completed", "a": "completed"}
    assert statuses(run) == {"each": "unfinished", **ticked, "ok": "waiting", "after": "unfinished"}
    assert "1 of 2, 0 failed, 1 waiting" in repr(run)


def test_nested_batches_add_up_and_keep_their_collected_errors():
    divide = agent(lambda n: 1 / n, name="divide")
    inner = for_each("item", divide, item_key="n", on_failure="collect", name="inner")
    shown = text_of(Workflow("w", for_each("rows", inner, name="outer")).run({"rows": [[1], [2, 0]]})._repr_html_())
    assert (
        "outer 2 of 2, 0 failed inner 2 of 3, 1 failed Failed items, by position Error [1][1] ZeroDivisionError"
        in shown
    )
    assert "divide[1][0] completed" in shown


def test_a_rare_error_is_not_hidden_by_many_of_another_class():
    def fail(item):
        raise (KeyError if item == 99 else TimeoutError)(item)

    with pytest.raises(RunFailed) as failed:
        Workflow("w", for_each("rows", fail)).run({"rows": list(range(100))})
    shown = text_of(failed.value.run._repr_html_())
    assert "[99] KeyError: 99" in shown and "and 85 more Other errors" in shown


COLUMNS = {f"<i>{column}": [HOSTILE + "x" * 500, None] * 500 for column in range(30)}


@pytest.mark.parametrize(
    "frame", [pd.DataFrame(COLUMNS), pl.DataFrame(COLUMNS), pd.Series(COLUMNS["<i>0"]), pl.Series(COLUMNS["<i>0"])]
)
def test_a_frame_is_a_small_table_of_text(frame):
    run = Workflow("w", human("ok", prompt="?", show=["rows"]), store=MemoryStore()).run({"rows": frame})
    for page in (run._repr_html_(), run.pending[0]._repr_html_()):
        assert '">&lt;script&gt;' in page and "1,000 rows; the first 5 are shown" in page
        assert ("12 of 30 columns" in page) == (len(frame.shape) == 2)
        assert len(page) < 20_000 and not re.search("<script|<i>|\x1b|nan|None", page)


def test_a_terminal_shows_a_frame_as_a_table(tmp_path, capsys):
    frame = pd.DataFrame({"text": [HOSTILE, None], "stars": [1, 2]}, index=pd.Index([7, 8], name="id"))
    with SqlStore(tmp_path / "runs.db") as store:
        Workflow("w", step("a"), store=store).run({"rows": frame}, run_id="r")
    assert main(["show", "r", "--store", str(tmp_path / "runs.db")]) == 0
    rows = [line.split() for line in capsys.readouterr().out.partition("Scope\n")[2].splitlines()]
    assert rows == [["rows", "2", "rows"], ["id", "text", "stars"], ["7", r"<script>\x1b[2J", "1"], ["8", "2"]]


def test_many_frames_share_the_room_of_one_view():
    frame = pd.DataFrame(COLUMNS).head(6)
    page = Workflow("w", step("a")).run({f"frame{n}": frame for n in range(40)})._repr_html_()
    assert len(page) < 120_000 and "A table of 6 rows, not shown" in page
