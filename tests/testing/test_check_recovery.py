"""`check_recovery` finds what a crash breaks, and nothing else."""

import itertools
import json
from datetime import timedelta

import pytest

from perdure import (
    InvalidArgument,
    Retry,
    RunFailed,
    SqlStore,
    Workflow,
    agent,
    for_each,
    human,
    loop,
    parallel,
    sleep,
    wait_for,
)
from perdure.testing import TIMEOUT, ScriptedModel, check_recovery
from support.databases import connect, execute
from support.stores import AsyncDictStore, DictStore, FileStore

MODES = pytest.mark.parametrize("mode", ["simulate", "kill"])


@MODES
def test_a_plain_insert_fails_and_a_transaction_passes(store_url, mode):
    execute(store_url, "create table sales (n int)")

    def check(step):
        return check_recovery(
            lambda: Workflow("w", step, store=SqlStore(store_url)),
            setup=lambda: execute(store_url, "delete from sales"),
            observe=lambda: execute(store_url, "select * from sales"),
            mode=mode,
        )

    with pytest.raises(AssertionError, match=r"(?s)inside 'sell'.*'sell' ran again.*transaction=.*idempotency_key"):
        check(agent(lambda: execute(store_url, "insert into sales values (1)"), name="sell"))
    sell = agent(
        lambda ctx: ctx.tx.cursor().execute("insert into sales values (1)") and None,
        name="sell",
        transaction=lambda: connect(store_url),
    )
    assert list(map(str, check(sell).crash_points)) == [
        "before writing the start of the run",
        "after writing the start of the run",
        "before 'sell'",
        "inside 'sell'",
        "before writing the result of 'sell'",
        "after writing the result of 'sell'",
        "before writing the status of the run",
        "after writing the status of the run",
    ]


@MODES
def test_every_kind_of_step_recovers_with_idempotent_effects(mode):
    def build(folder):
        def effect(ctx):
            (folder / f"effect-{ctx.idempotency_key}").write_text(ctx.path)
            return 1 / (ctx.attempt - 1)

        async def asks(ctx):
            return await ctx.aonce("first", lambda: 1) + ctx.ask("more", "?")

        steps = [
            for_each("items", agent(effect, retry=Retry(backoff=30)), output_key="all"),
            parallel(asks, human("late", prompt="?", timeout=timedelta(days=2), default="none")),
            loop(human("ok", prompt="?"), until=lambda ok: ok),
            sleep(timedelta(days=7)),
            wait_for("paid", output_key="amount"),
        ]
        return Workflow("w", *steps)

    report = check_recovery(
        build,
        {"items": [1, 2]},
        setup=lambda folder: folder,
        answers={"more": 2, "late": TIMEOUT, "ok[0]": False, "ok": True},
        events={"paid": 5},
        observe=lambda folder: sorted(path.name for path in folder.glob("effect-*")),
        mode=mode,
    )
    assert {"effect[1]", "asks", "late", "ok[1]", "sleep"} <= {point.step for point in report.crash_points}


@pytest.mark.parametrize(
    ("make", "mode"),
    [(DictStore, "simulate"), (AsyncDictStore, "simulate"), (lambda folder: FileStore(folder / "runs"), "kill")],
)
def test_on_custom_stores(make, mode):
    report = check_recovery(lambda store: Workflow("w", lambda: 1, store=store), setup=make, mode=mode)
    assert len(report.crash_points) == 6


def test_a_compensated_failure_is_checked_and_any_other_is_raised():
    def build(undone, compensates=True):
        pay = agent(lambda: 1, name="pay", compensate=lambda result: undone.append(result))
        return Workflow("w", pay, lambda: 1 / 0, compensate_on_failure=compensates)

    with pytest.raises(AssertionError, match="'pay/undo' ran again"):
        check_recovery(build, setup=lambda: [], observe=list)
    with pytest.raises(RunFailed, match="ZeroDivisionError"):
        check_recovery(lambda: build([], False))


def test_state_kept_in_variables_is_found():
    def build():
        cache = {}
        return Workflow("w", agent(lambda: cache.update(a=1), name="fill"), agent(lambda: cache.get("a"), name="use"))

    with pytest.raises(AssertionError, match="lost with the process"):
        check_recovery(build)


def test_a_workflow_that_differs_without_a_crash_is_told_so():
    numbers = itertools.count()
    with pytest.raises(AssertionError, match="without any crash"):
        check_recovery(lambda: Workflow("w", lambda: next(numbers)))


def test_a_scripted_model_repeats_itself_for_a_repeated_step():
    def build(model):
        return Workflow("w", loop(lambda ctx: ctx.scope.append("said", model([{"content": "?"}])), max_iterations=2))

    assert check_recovery(build, setup=lambda: ScriptedModel("one", "two")).crash_points


def test_setup_can_clean_up():
    events = []

    def setup():
        events.append("made")
        yield
        events.append("gone")

    assert events == [] and len(check_recovery(Workflow("w"), setup=setup).crash_points) == 4
    assert events == ["made", "gone"] * 5


@MODES
@pytest.mark.parametrize(
    ("step", "options", "advice"),
    [
        (human("ok", prompt="?"), {}, "answers="),
        (human("ok", prompt="?"), {"answers": {"ok": TIMEOUT}}, "no timeout="),
        (wait_for("paid", output_key="paid"), {}, "events="),
    ],
)
def test_a_run_that_cannot_end_is_no_pass(step, options, advice, mode):
    with pytest.raises(InvalidArgument, match=advice):
        check_recovery(lambda: Workflow("w", step), mode=mode, **options)


def test_a_world_that_cannot_outlast_the_process_is_no_pass():
    with pytest.raises(InvalidArgument, match="lost with the process"):
        check_recovery(
            lambda sent: Workflow("w", lambda: sent.append(1)), setup=lambda: [], observe=json.dumps, mode="kill"
        )
    with pytest.raises(InvalidArgument, match="lost the run"):
        check_recovery(lambda: Workflow("w", store=DictStore()))
