"""The warning about results that were recorded before their agent was edited."""

import os
import re
import subprocess
import sys
from typing import Literal

import pytest

from perdure import (
    LlmAgent,
    OpenAIChat,
    RunFailed,
    SqlStore,
    Worker,
    Workflow,
    child,
    for_each,
    human,
    loop,
    parallel,
    sequence,
    when,
)
from perdure._llm.agent import first_decision
from perdure._runtime.edits import EditCheck
from support.agents import echo

pytestmark = pytest.mark.filterwarnings("error:run .* keeps")

TEAS = {"teas": ["a", "b", "c", "d"], "item": "x"}


def failing_at(tea):
    def echo(messages):
        if messages[-1]["content"].endswith(tea):
            raise OSError("down")
        return messages[-1]["content"]

    return echo


def rate(word="OLD", model=echo, name="rate", **options):
    return LlmAgent(name, model, word + " {item}", **options)


def batch(step, **options):
    return for_each("teas", step, name="all", concurrency=1, **options)


def warned(action, *args, **kwargs):
    with pytest.warns(UserWarning, match="keeps") as caught:
        run = action(*args, **kwargs)
    [warning] = caught
    return run, str(warning.message)


def test_a_half_done_batch_warns_once_and_so_does_the_finished_one(call, store):
    with pytest.raises(RunFailed):
        Workflow("w", batch(rate(model=failing_at("c")), max_failures=1), store=store).run(TEAS, run_id="r")
    edited = Workflow("w", batch(rate("NEW"), max_failures=1), store=store)
    assert edited.check() == []
    run, message = warned(call, edited.resume, "r")
    assert message == (
        "run 'r' keeps 2 results and 1 unfinished call of 'rate' from before the change to its prompt. "
        "To redo that work, use a new run_id, or call workflow.fork('r', 'rate')"
    )
    assert run.output == ["OLD a", "OLD b", "OLD c", "NEW d"]
    assert "keeps 3 results of" in warned(call, edited.run, TEAS, run_id="r")[1]
    assert "keeps 3 results of" in warned(lambda: list(edited.stream(TEAS, run_id="r")))[1]


def test_a_call_that_was_interrupted_before_its_first_reply_counts(store):
    def echo(messages):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Workflow("w", batch(rate(model=echo)), store=store).run(TEAS, run_id="r")
    assert "keeps 1 unfinished call of" in warned(Workflow("w", batch(rate("NEW")), store=store).resume, "r")[1]


def test_a_history_is_searched_once_for_each_version_of_the_agents(store, monkeypatch):
    def build(word):
        return Workflow("w", batch(rate(word)), human("ok", prompt="Go on?"), store=store)

    searches, search = [], EditCheck._add_edits
    monkeypatch.setattr(EditCheck, "_add_edits", lambda *arguments: searches.append(search(*arguments)))
    run_id = build("OLD").run(TEAS).id
    for _ in range(2):
        build("OLD").resume(run_id)
    assert searches == []
    assert all("keeps 4 results" in warned(build("NEW").resume, run_id)[1] for _ in range(2))
    assert len(searches) == 1


def lookup(tea: str) -> str:
    return tea


@pytest.mark.parametrize(
    ("edit", "part"),
    [
        ({"system": "Be brief."}, "system message"),
        ({"output_type": Literal["OLD x"]}, "output type"),
        ({"model": lambda messages: ""}, "model"),
        ({"tools": [lookup]}, "tools"),
        ({"model": OpenAIChat("echo", "http://127.0.0.1:9", "", temperature=0)}, "model's settings"),
        ({"word": "NEW", "name": "judge", "renamed_from": "rate"}, "prompt"),
    ],
)
def test_the_warning_names_what_changed(store, edit, part):
    Workflow("w", rate(), store=store).run(TEAS, run_id="r")
    assert f"change to its {part}. " in warned(Workflow("w", rate(**edit), store=store).resume, "r")[1]


SHAPES = {
    "concurrent": lambda word: for_each("teas", rate(word)),
    "nested": lambda word: batch(Workflow("inner", loop(rate(word), max_iterations=2))),
    "some items": lambda word: batch(when(lambda item: item == "d", rate(word), rate("SAME", name="other"))),
    "two": lambda word: parallel(sequence(rate("SAME", name="first"), rate(word)), rate(word, name="other")),
    "children": lambda word: batch(child(Workflow("inner", rate(word)))),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_the_fork_that_the_warning_gives_redoes_all_the_old_work(store, shape):
    Workflow("w", shape("OLD"), store=store).run(TEAS, run_id="r")
    Workflow("w", shape("OLD"), store=store).resume("r")
    edited = Workflow("w", shape("NEW"), store=store)
    step = re.search(r"fork\('r', '(.*)'\)", warned(edited.resume, "r")[1])[1]
    results = str([record.result for record in edited.fork("r", step).history])
    assert "NEW" in results and "OLD" not in results


def test_a_fork_of_the_failed_items_warns_of_those_that_it_keeps(store):
    Workflow("w", batch(rate(model=failing_at("b")), on_failure="collect"), store=store).run(TEAS, run_id="r")
    edited = Workflow("w", batch(rate("NEW"), on_failure="collect"), store=store)
    run, message = warned(edited.fork, "r", "all", only_failed=True, new_id="again")
    assert run.output == ["OLD a", "NEW b", "OLD c", "OLD d"] and "run 'again' keeps 3 results of" in message


def test_a_model_that_was_replaced_before_it_answered_gives_no_warning(store):
    with pytest.raises(RunFailed):
        Workflow("w", rate(model=lambda messages: 1 / 0), store=store).run(TEAS, run_id="r")
    for _ in range(2):
        run = Workflow("w", rate(), store=store).resume("r")
    assert run.output == "OLD x" and run.checkpoints == []
    warned(Workflow("w", rate(model=lambda messages: 1 / 0), store=store).resume, "r")


def test_a_run_without_fingerprints_gives_no_warning(store, monkeypatch):
    def older(memo, *rest):
        return first_decision({key: memo[key] for key in ("messages", "prompt", "sql")}, *rest)

    monkeypatch.setattr("perdure._llm.agent.first_decision", older)
    Workflow("w", rate(), store=store).run(TEAS, run_id="r")
    assert Workflow("w", rate("NEW"), store=store).resume("r").output == "OLD x"


FINGERPRINT = """
import os, typing
from perdure import LlmAgent, OpenAIChat
def lookup(tea: typing.Literal[tuple({"a", "b", "c", "d"})], process: int = os.getpid()): ...
own = str(os.getpid())
model = OpenAIChat("m", f"http://127.0.0.1:9/{own}", own, headers={"x": own}, options={"user": own, "seed": 1})
print(LlmAgent("a", model, "?", tools=[lookup], output_type=lookup.__annotations__["tea"])._fingerprint)
"""


def test_the_same_code_has_the_same_fingerprint_in_each_process():
    command = [sys.executable, "-c", FINGERPRINT]
    one, other = (subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12")
    assert one == other


@pytest.mark.parametrize("padding", [0, 400_000], ids=["short", "long"])
def test_a_worker_logs_once_and_goes_on(call, tmp_path, caplog, padding):
    def build(word, store):
        gates = [human(key, prompt="Go on?") for key in ("first", "second")]
        return Workflow("w", batch(rate(word + " " * padding, lambda messages: "ok")), *gates, store=store)

    with SqlStore(f"sqlite:///{tmp_path}/runs.db") as store:
        build("OLD", store).run(TEAS, run_id="r")
    with SqlStore(f"sqlite:///{tmp_path}/runs.db") as store:
        assert store.get("r")._state.has_history() == (not padding)
        assert "keeps 4 results" in warned(build("NEW", store).resume, "r")[1]
    with SqlStore(f"sqlite:///{tmp_path}/runs.db") as store:
        worker = Worker(store, build("NEW", store))
        for key in ("first", "second"):
            store.complete("r", key, "yes")
            call(worker.run_until_idle)
        assert store.get("r").status == "completed"
    assert caplog.text.count("run 'r' keeps 4 results of 'rate'") == 1
