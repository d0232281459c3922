import sqlite3
import threading
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from perdure import InvalidWorkflow, LlmAgent, RunFailed, SqlStore, human, set_value_limits, supervisor, tool
from perdure.testing import ScriptedModel, check_recovery
from support.agents import by_tool, flow, tell, use

LONG = "The customer wrote twice about the lamp, and asks us not to refund it before Friday"


@dataclass
class Report:
    table: object


def by_template(value, template="{data}"):
    return flow(LlmAgent("a", lambda messages: messages[-1]["content"], template)).run({"data": value}).output


def by_gate(value):
    return flow(human("ok", prompt="{data}")).run({"data": value}).pending[0].prompt


@pytest.fixture(params=[by_tool, by_template, by_gate])
def shown(request):
    return request.param


COLUMNS = {f"c{column}": [column * 1000 + row + 100_000 for row in range(100)] for column in range(30)}
NUMBERS = [number for column in COLUMNS.values() for number in column]
TABLES = {
    "pandas": pd.DataFrame(COLUMNS),
    "series": pd.Series(NUMBERS),
    "array": np.array(NUMBERS).reshape(10, 3, 100),
    "polars": pl.DataFrame(COLUMNS),
    "polars series": pl.Series(NUMBERS),
    "in a dict": {"found": [pd.DataFrame(COLUMNS)]},
    "in a dataclass": Report(np.array(NUMBERS)),
    "in a cell": pd.DataFrame({"vector": [np.array(NUMBERS)]}),
}


@pytest.mark.parametrize("kind", TABLES)
def test_every_value_is_shown(shown, kind):
    text = shown(TABLES[kind])
    assert [number for number in NUMBERS if str(number) not in text] == []


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (pd.DataFrame({"n": [1], "x": np.float32([0.1]), "note": [LONG]}), f"n | x | note\n1 | 0.1 | {LONG}"),
        (pd.DataFrame({"x": [1234567.123456789, None]}), "x\n1234567.123456789\n"),
        (pd.DataFrame({"a": ["x|y\nz"]}, index=pd.Index(["k"], name="id")), "id | a\nk | x\\|y\\nz"),
        (pl.Series("x", [0.1], pl.Float32), "x\n0.1"),
        (pl.DataFrame({"t": pl.Series([1]).cast(pl.Datetime("ns"))}), "t\n1970-01-01 00:00:00.000000001"),
        (pd.Series([5], index=[3]), "index | value\n3 | 5"),
        (pd.DataFrame({"a": []}), "a\n(no rows)"),
        (np.array([[1.5, 2], [3, np.nan]]), "[[1.5, 2.0], [3.0, None]]"),
        (np.array(["a, b", "c"]), '["a, b", "c"]'),
        (np.array(["2030-01-31"], dtype="datetime64[ns]"), "[2030-01-31T00:00:00.000000000]"),
    ],
)
def test_the_text_is_exact(shown, value, text):
    assert shown(value) == text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (pa.table({"a": [1, None]}), "a\n1\n"),
        (pa.array(["x", None]), '["x", None]'),
        (pd.Index([1, 2]), "[1, 2]"),
        ((number * 2 for number in range(3)), "[0, 2, 4]"),
        ({"a": 1}.values(), "[1]"),
        (10**5000, "1" + "0" * 5000),
        ({"mean": float("nan"), "n": 2}, '{"mean": null, "n": 2}'),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_results_of_tools_are_shown_whole(value, text):
    assert by_tool(value) == text


def test_a_cursor_is_read_and_a_closed_one_does_not_fail_the_run(caplog):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        assert by_tool(database.execute("select 1 as id, ? as note", [LONG])) == f'[{{"id": 1, "note": "{LONG}"}}]'
        assert by_gate(database.execute("select 1 as id").fetchall()) == '[{"id": 1}]'
        cursor = database.execute("select 1")
    assert "could not be read: ProgrammingError" in by_tool(cursor) and "closed database" in caplog.text


@dataclass
class Upload:
    content: bytes

    def __str__(self):
        return "a.pdf"


def test_a_class_keeps_its_own_text_in_a_template():
    assert by_template(Upload(b"%PDF")) == "a.pdf"


def test_past_the_limit_the_text_says_what_is_missing(shown):
    *rows, remark = shown(pd.DataFrame({"n": range(100_000)})).split("\n")[1:]
    assert rows == [str(number) for number in range(len(rows))] and 190_000 < sum(map(len, rows)) + len(rows) <= 200_000
    assert remark == f"(cut: only the first {len(rows):,} of 100,000 rows are shown whole)"
    assert "the shape is (1, 100000)" in shown(np.zeros((1, 100_000)))[-100:]
    text = shown(pd.DataFrame({"text": ["a" * 300_000]}))
    assert text.startswith("text\naaa") and text.endswith("a…\n(cut: only the first 0 of 1 rows are shown whole)")


def test_a_supervisor_is_told_what_is_cut():
    model = ScriptedModel('{"agent": "done"}')
    flow(supervisor(model, tell)).run({"essay": "a" * 2500})
    assert model.prompts[0][1]["content"].endswith("a… (500 more characters)")


@pytest.mark.parametrize("value", [b"%PDF", bytearray(b"x"), {"files": [b"x"]}])
def test_bytes_in_a_template_are_refused(value):
    for way in (by_template, by_gate):
        with pytest.raises(RunFailed, match=r"\{data\} .* holds bytes"):
            way(value)
    assert by_template(value, "{data!r}") == repr(value)


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ('Like {"a": {"b": [1, {}]}}', None),
        ("Like {'a': 1} or {} or {...} or { a: 1 }", None),
        ('{\n  "re": "a{2}}",\n  "q": "\\""\n} ok', None),
        ('{data[n]:>3} {"n": {data[n]}, "s": "{data[s]!r}"}', '  7 {"n": 7, "s": "\'{x}\'"}'),
        ('{{data}} and {"a": {b: "c"}}', '{data} and {"a": {b: "c"}}'),
        ('{{"a": {{"b": {data[n]:{data[n]}}}}}}', '{"a": {"b":       7}}'),
        ('{"a": "{data[n]: >2} and {{name}}"}', '{"a": " 7 and {name}"}'),
        ("{data}", "{'n': 7, 's': '{x}'}"),
    ],
)
def test_json_in_a_template_stays_literal(template, text):
    assert by_template({"n": 7, "s": "{x}"}, template) == (text or template)


@pytest.mark.parametrize("template", ["{ data }", "{data", "data}", "{0}", '{"a": 1', '{"a": 1} {first name}'])
def test_a_mistyped_field_is_refused(template):
    with pytest.raises(InvalidWorkflow, match="not a template"):
        human("ok", prompt=template)


class Receipt:
    def __init__(self):
        self.client = threading.Lock()

    def __str__(self):
        return "receipt 7"


def test_a_result_that_cannot_be_stored_is_kept_as_text(tmp_path, caplog):
    path = tmp_path / "shop.db"
    with closing(sqlite3.connect(path)) as shop, SqlStore(path) as store:
        shop.execute("create table payments (amount)")

        @tool(transaction=lambda: sqlite3.connect(path))
        def pay(ctx):
            ctx.tx.execute("insert into payments values (1)")
            return {"paid": Receipt()}

        run = flow(LlmAgent("a", ScriptedModel(use("pay"), tell), "?", tools=[pay]), store=store).run()
        assert run.output == '{"paid": "receipt 7"}'
        assert shop.execute("select count(*) from payments").fetchone() == (1,)
    assert "'pay' is kept as text" in caplog.text


def test_a_result_over_the_size_limit_is_kept_in_part():
    set_value_limits(max_bytes=10_000)
    try:
        assert by_tool("a" * 20_000) == "a" * 2450 + "… (17,550 more characters)"
    finally:
        set_value_limits(max_bytes=64 * 2**20)


def test_a_result_kept_as_text_survives_a_crash_anywhere():
    def build():
        model = lambda messages: tell(messages) or use("pay")  # noqa: E731
        return flow(LlmAgent("a", model, "?", tools=[tool(lambda: Receipt(), name="pay")]))

    assert build().run().output == "receipt 7"
    assert "a/pay[0]" in {point.step for point in check_recovery(build).crash_points}
