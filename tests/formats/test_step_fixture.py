"""The steps, answers and values that version 0.2.0 added read as they were written, and their runs go on."""

import shutil
from datetime import datetime, timezone
from pathlib import Path

import pytest

from formats import step_flows
from perdure import SqlStore, Usage, Worker
from perdure.testing import ScriptedModel

# The fixture's schedule has started its time of June 2027. By this time it has missed one, and every timer is due.
LATER = datetime(2028, 7, 1, tzinfo=timezone.utc)


@pytest.fixture
def store(tmp_path, perdure_clock):
    perdure_clock.advance_to(LATER)
    with SqlStore(shutil.copy(Path(__file__).with_name("format-2-steps.sqlite"), tmp_path)) as store:
        yield store


@pytest.fixture
def ran():
    return []


@pytest.fixture
def workflows(store, ran):
    return step_flows.build(store, ran)


def test_every_run_fits_its_workflow(store, workflows):
    assert {run.workflow for run in store.runs()} == workflows.keys()
    assert [problem for workflow in workflows.values() for problem in workflow.check()] == []


def test_values_come_back(store):
    scope, written = store.get("values").scope, step_flows.values()
    assert dict(scope) == written
    assert (type(scope["subclass"]), scope["rows"][0]["n"], scope["rows"][1].n) == (step_flows.Sku, 1, 2)


def test_a_race_keeps_its_winner_and_an_open_one_is_decided(store, workflows):
    store.send("race", "late", 2)
    run = workflows["race"].resume("race")
    assert (dict(run.scope), run.pending) == ({"early": 1, "decided": "early", "late": 2, "open": "late"}, [])


def test_a_parent_gets_the_results_of_a_finished_child_and_a_waiting_one(store, workflows, ran):
    children = store.get("parent").children
    store.complete(children[1], "price", 20)
    run = workflows["parent"].resume("parent")
    assert (run.output, run.children, ran) == ([10, 20], children, [])


def test_a_vote_counts_and_only_the_reminder_is_left(store, workflows, ran):
    (question,) = workflows["quorum"].resume("quorum").pending
    assert (question.votes, ran) == ({"billing desk": True}, ["ok/remind[0]"])
    question.complete(True, by="legal desk")
    assert workflows["quorum"].resume("quorum").scope["approvers"] == ["billing desk", "legal desk"]


def test_an_agent_finds_its_failure_its_tokens_and_its_timer(workflows, ran):
    run = workflows["inside"].resume("inside")
    assert (run.output, run.usage_by_model, ran) == ("rested", {"other model": Usage(3, 4)}, [])


def test_a_fork_runs_only_the_failed_item(workflows, ran):
    assert (workflows["batch"].resume("mended").output, ran) == ([12, 2, 3], [0])


def test_approvals_keep_their_details_and_the_model_gets_its_own_data_back(store, ran):
    workflow = step_flows.build(store, ran, model := ScriptedModel("Done."))["tools"]
    store.get("tools").pending[0].complete(True)
    assert (workflow.resume("tools").output, sorted(ran)) == ("Done.", [5, 30])
    ((asked, reply, changed, declined, approved),) = model.prompts
    assert (asked["content"], reply["provider_data"]) == (["Refund", step_flows.RECEIPT], step_flows.THINKING)
    assert changed["content"].endswith("refunded 5") and "too old" in declined["content"]
    assert approved["content"] == "refunded 30"


def test_a_cancellation_and_published_events_are_read(store):
    cancellation = store.get("cancelled").cancellation
    assert (cancellation.by, cancellation.reason) == ("support lead", "a duplicate")
    assert [event.data for event in store.follow("published") if event.kind == "emitted"] == [{"progress": 1}]


def test_a_worker_takes_up_what_limits_and_a_start_time_held_back(store, workflows, ran):
    assert [wait.kind for wait in store.get("calls").waiting_for] == ["limit"]
    Worker(store, [workflows[name] for name in ("limited", "calls", "gate")]).run_until_idle()
    assert sorted(ran) == ["two", "work"]
    assert (store.get("later").priority, store.get("later").status) == (7, "waiting")


def test_a_schedule_catches_up_from_where_it_was(store, workflows, ran):
    Worker(store, schedules=step_flows.yearly(workflows)).run_until_idle()
    started = sorted(run.id for run in store.runs(workflow="report"))
    assert started[:2] == ["yearly@2027-06-01T00:00:00Z", "yearly@2028-06-01T00:00:00Z"]
    assert len(ran) == len(started) - 1
