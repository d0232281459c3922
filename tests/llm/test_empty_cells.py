"""What a model is shown of a frame's empty cells."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pydantic
import pytest

from perdure import LlmAgent, RunFailed, Workflow, child, for_each, human
from support.agents import by_tool, flow

DAY = pd.Timestamp("2030-01-31")
FRAMES = {
    "numpy": pd.DataFrame({"text": ["ok", np.nan], "stars": [4.0, np.nan], "at": [DAY, pd.NaT]}),
    "nullable": pd.DataFrame({"text": ["ok", None], "stars": [4.0, None], "at": [DAY, None]}).convert_dtypes(),
    "objects": pd.DataFrame({"text": ["ok", pd.NA], "stars": [4.0, None], "at": [DAY, None]}, dtype=object),
    "polars": pl.DataFrame(
        {"text": ["ok", None], "stars": pl.Series([4.0, np.nan], dtype=pl.Float32), "at": [DAY.to_pydatetime(), None]}
    ),
}


@pytest.fixture(params=FRAMES)
def frame(request):
    return FRAMES[request.param]


def echo(template):
    return LlmAgent("a", lambda messages: messages[-1]["content"], template)


def prompts(template, rows, **options):
    return flow(for_each("rows", echo(template), **options)).run({"rows": rows}).output


def test_a_field_of_an_empty_cell_is_blank(frame):
    template = "<{item[text]}|{item.text!s}|{item[stars]:4.1f}|{item.at:%d %b}|{item[at].year}>"
    assert prompts(template, frame) == ["<ok|ok| 4.0|31 Jan|2030>", "<||    ||>"]


def test_a_whole_row_has_none(frame):
    assert prompts("{item}", frame)[1] == "{'text': None, 'stars': None, 'at': None}"


def test_an_empty_item_of_a_series_is_blank(frame):
    for column in frame.columns:
        assert prompts("<{item}>", frame[column])[1] == "<>"


def test_a_whole_frame_or_series_has_blank_cells(frame):
    assert flow(echo("{rows}.")).run({"rows": frame}).output.split("\n")[2] == " |  | ."
    assert by_tool(frame).split("\n")[2].strip() == "|  |"
    assert by_tool({"found": frame["text"]}) == '{"found": "text\\nok\\n"}'


def test_an_empty_label_is_blank():
    rows = pd.Series([1, 2], index=pd.DatetimeIndex([DAY, pd.NaT]))
    assert prompts("<{day:%d}>", rows, index_key="day") == ["<31>", "<>"]
    assert by_tool(rows).split("\n")[2] == " | 2"


@dataclass
class Review:
    stars: object
    author: str = field(default="secret", repr=False)


class Customer(pydantic.BaseModel):
    score: float
    ssn: str = pydantic.Field(repr=False)


class Score(NamedTuple):
    value: float

    def __repr__(self):
        return f"{self.value:.1f} points"


@pytest.mark.parametrize("value", [Review(np.nan), Customer(score=np.nan, ssn="secret"), Score(np.nan)], ids=type)
def test_an_object_keeps_its_own_text(value):
    assert prompts("{item} {item!r}", [value, [value]]) == [f"{it} {it!r}" for it in (value, [value])]


def test_a_field_with_r_is_the_repr():
    assert prompts("{item!r} {item[stars]!r}", FRAMES["numpy"][["stars"]])[1] == "{'stars': nan} nan"


@dataclass
class Visit:
    at: object
    token: str = field(default="secret", init=False)


def test_an_empty_time_shows_no_more_of_a_tools_result():
    assert by_tool(Visit(pd.NaT)) == '{"at": null}'


def test_a_person_sees_a_nan_that_is_no_cell():
    each = for_each("rows", human("ok", prompt="<{item.stars}> {loss}"))
    assert flow(each).run({"rows": FRAMES["numpy"], "loss": np.nan}).pending[1].prompt == "<> nan"


def test_only_the_nearest_enclosing_for_each_makes_none_an_empty_cell():
    show = echo("<{item[text]}>")
    inputs = {"rows": FRAMES["polars"], "plain": [{"text": None}], "item": {"text": None}}
    over_frame = for_each("rows", lambda: 1)
    assert flow(over_frame, for_each("plain", show)).run(inputs).output == ["<None>"]
    assert flow(over_frame, show).run(inputs).output == "<None>"
    assert flow(for_each("rows", for_each("plain", show), name="outer")).run(inputs).output == [["<None>"]] * 2


def test_a_malformed_field_fails_only_the_step_that_fills_it():
    step = echo("{a[0]b}")
    with pytest.raises(RunFailed, match="may follow the key"):
        flow(step).run({"a": [1]})


def test_a_dot_still_finds_an_attribute_of_a_dict():
    assert prompts("{item.__class__.__name__}", [{}]) == ["dict"]


@pytest.mark.parametrize("empty", [np.nan, np.float32("nan"), pd.NaT, pd.NA, np.datetime64("NaT", "s")], ids=repr)
def test_a_marker_is_hidden_wherever_it_has_been_put(empty):
    assert by_tool([{"text": empty}, "NaT"]) == '[{"text": null}, "NaT"]'
    assert by_tool(empty) == "null"
    assert prompts("<{item}>", [empty, [(empty,)]]) == ["<>", "<[(None,)]>"]


def test_counts_of_empty_cells_are_under_none():
    assert prompts("{item}", [pd.Series([np.nan]).value_counts(dropna=False).to_dict()]) == ["{None: 1}"]


def test_none_outside_a_frame_and_the_ids_of_children_stay_as_they_are():
    assert prompts("{item[text]} {item[note]}", ({"text": None, "note": "nan"},)) == ["None nan"]
    each = for_each("rows", child(Workflow("kid", lambda: 1), run_id="kid-{item[stars]}"))
    assert flow(each).run({"rows": FRAMES["numpy"]}).children == ["kid-4.0", "kid-nan"]


def test_a_dot_finds_a_column_that_is_named_like_a_method():
    assert prompts("{item.items}", pd.DataFrame({"items": [3]})) == ["3"]


def test_a_column_that_is_the_index_names_the_fix():
    with pytest.raises(RunFailed, match=r"needs 'text', but finds only \['stars', 'at'\].* index_key="):
        prompts("{item[text]}", FRAMES["numpy"].set_index("text"))
