import enum
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Literal

import pytest

from perdure import RunFailed, Workflow, human, parallel, wait_for


@dataclass
class Review:
    approved: bool


class Size(enum.Enum):
    SMALL = "Small"
    LARGE = "Large"


@pytest.mark.parametrize(
    ("kind", "typed", "value", "other"),
    [
        (bool, "Yes", True, "no"),
        (bool, "0", False, "true"),
        (int, "-5", -5, "5"),
        (int, "1", 1, "yes"),
        (float, "-1e3", -1000.0, "1"),
        (str, "42", "42", "43"),
        (str | None, "true", "true", "none"),
        (int | None, "none", None, "0"),
        (Decimal, "1.10", Decimal("1.10"), "2"),
        (Decimal, "0.12345678901234567891", Decimal("0.12345678901234567891"), "2"),
        (date, " 2030-01-02", date(2030, 1, 2), "2030-01-03"),
        (Literal["Keep", "Drop"], "keep", "Keep", "drop"),
        (Size, "small", Size.SMALL, "large"),
        (Review | str, '{"approved": true}', Review(True), '{"approved": false}'),
        (None, "[1]", [1], "hello"),
    ],
)
def test_an_answer_is_read_by_its_type_and_can_be_repeated(cli, store, kind, typed, value, other):
    workflow = Workflow("w", human("it", prompt="?", answer_type=kind), store=store)
    workflow.run(run_id="r")
    assert "Answer: " in cli("pending").out
    assert not cli("answer", "r", "it", typed, "--by", "Ada", "--json").data["repeated"]
    for _ in ("before the resume", "after it"):
        assert cli("answer", "r", "it", typed, "--json").data["repeated"]
        assert "another answer" in cli("answer", "r", "it", other, code=4).err
        output = workflow.resume("r").output
        assert repr(output) == repr(value)
    assert "by Ada" in cli("show", "r").out


def test_a_wrong_answer_leaves_the_question_open(cli, store):
    Workflow("w", human("ok", prompt="?", answer_type=bool), store=store).run(run_id="r")
    cli("answer", "r", "ok", "maybe", code=2)
    cli("answer", "r", "other", "yes", code=3)
    assert store.pending()


def test_send_and_cancel(cli, store):
    workflow = Workflow("w", wait_for("paid", output_key="payment"), store=store)
    workflow.run(run_id="a")
    workflow.run(run_id="b")
    cli("send", "a", "paid", '{"amount": 4}', "--key", "k")
    assert workflow.resume("a").output == {"amount": 4}
    assert "already completed" in cli("cancel", "a", code=4).err
    assert cli("cancel", "b").out == cli("cancel", "b").out == "Run b is cancelled.\n"


def test_prune_spares_live_and_recent_runs(cli, store):
    Workflow("done", lambda: 1, store=store).run(run_id="a")
    Workflow("open", human("ok", prompt="?"), store=store).run(run_id="b")
    for flags in ("30d", "0s --status failed", "0s --workflow open"):
        assert cli("prune", "--json", "--older-than", *flags.split()).data["count"] == 0
    assert cli("prune", "--older-than", "0s", "--dry-run").out == "Would delete 1 run.\n"
    assert cli("prune", "--older-than", "0s").out == "Deleted 1 run.\n"
    assert [run.id for run in store.runs()] == ["b"]


def test_answering_a_failed_run_says_that_it_needs_a_resume(cli, store):
    with pytest.raises(RunFailed):
        Workflow("w", parallel(human("ok", prompt="?"), lambda: 1 / 0), store=store).run(run_id="r")
    assert "only `perdure resume`" in cli("answer", "r", "ok", "1").out
