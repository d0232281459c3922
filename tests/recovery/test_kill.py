"""SIGKILL inside every kind of workflow: only what was in flight repeats, and the run ends as if nothing happened."""

from collections import Counter

import pytest

from perdure import MemoryStore
from recovery import flows
from recovery.support import Tally, open_store
from support.processes import KILLED, Child, eventually, in_child


@pytest.fixture
def tally(tmp_path):
    return Tally(tmp_path / "killed.log")


@pytest.fixture
def calm(tmp_path):
    """The tally of an uninterrupted run."""
    return Tally(tmp_path / "calm.log")


def outcome(run):
    history = Counter((record.path, record.status, record.attempt) for record in run.history)
    return run.status, run.output, dict(run.scope), history


def recorded(store):
    return {record.path for record in store.get("run").history if record.status in ("completed", "decided")}


def kill_everywhere(name, url, tally):
    """Starts one process after another, each dying at the first place that none has reached. Yields at each death."""
    for _ in range(50):
        with Child(flows.die_at_first_new_place, name, url, tally) as child:
            if child.wait() != KILLED:
                child.finish()
                return
        yield
    pytest.fail("the run makes no progress")


def assert_keys_are_stable(tally):
    steps = [place for place in tally.counts() if not place.startswith("answer ")]
    assert all(len(tally.keys(place)) == 1 for place in steps), tally.visits()
    # Attempts and checkpoints share their step's key. No two steps do.
    plain = [place for place in steps if not set(place) & set("#:?")]
    assert len({tally.keys(place).pop() for place in plain}) == len(plain)


def check_serial(name, url, tally, calm):
    expected = flows.drive(flows.build(name, MemoryStore(), calm), calm)
    assert expected.status == "completed"
    assert set(calm.counts().values()) == {1}

    deaths = len(list(kill_everywhere(name, url, tally)))

    # Each place is entered once to die and once to finish. Each question is answered once.
    repeats = {place: 1 if place.startswith("answer ") else 2 for place in calm.places()}
    assert tally.places() == [place for place, times in repeats.items() for _ in range(times)]
    assert deaths == list(repeats.values()).count(2) > 0
    assert_keys_are_stable(tally)
    store = open_store(url)
    assert outcome(store.get("run")) == outcome(expected)

    before = tally.places()
    assert outcome(flows.build(name, store, tally).resume("run")) == outcome(expected)
    assert tally.places() == before


def check_concurrent(name, url, tally, calm):
    expected = flows.drive(flows.build(name, MemoryStore(), calm), calm)
    store, final_counts = open_store(url), {}

    for _ in kill_everywhere(name, url, tally):
        done = recorded(store)
        counts = {place: count for place, count in tally.counts().items() if place.partition("?")[0] in done}
        final_counts = counts | final_counts

    assert final_counts, "no process died after a step was recorded"
    assert {place: tally.counts()[place] for place in final_counts} == final_counts
    assert tally.counts().keys() == calm.counts().keys()
    assert_keys_are_stable(tally)
    assert outcome(store.get("run")) == outcome(expected)


@pytest.mark.parametrize("name", flows.SERIAL)
def test_killed_in_every_step_and_decision(name, store_url, tally, calm):
    check_serial(name, store_url, tally, calm)


@pytest.mark.parametrize("name", flows.CONCURRENT)
def test_killed_in_every_concurrent_step(name, store_url, tally, calm):
    check_concurrent(name, store_url, tally, calm)


@pytest.mark.parametrize("name", ["once", "gate-in-loop", "parallel"])
def test_killed_on_a_custom_store(name, custom_url, tally, calm):
    (check_serial if name in flows.SERIAL else check_concurrent)(name, custom_url, tally, calm)


def test_attempts_share_one_key_across_processes(store_url, tally):
    with Child(flows.hang_at, "retry", store_url, tally, ["flaky#2"]) as child:
        child.expect("flaky#2")
        child.kill()

    assert flows.build("retry", open_store(store_url), tally).resume("run").output == "third time"
    assert tally.places() == ["flaky#1", "flaky#2", "flaky#2", "flaky#3"]
    assert len({key for _, key in tally.visits()}) == 1


def test_finished_branches_and_steps_of_a_parallel_stand(store_url, tally, calm):
    store = open_store(store_url)
    with Child(flows.hang_at, "two-branches", store_url, tally, ["b", "d"]) as child:
        child.expect("b", "d")
        eventually(lambda: "c" in recorded(store))
        child.kill()

    run = flows.build("two-branches", store, tally).resume("run")

    assert tally.counts() == {"a": 1, "b": 2, "c": 1, "d": 2, "z": 1}
    assert_keys_are_stable(tally)
    assert outcome(run) == outcome(flows.drive(flows.build("two-branches", MemoryStore(), calm), calm))


def test_half_finished_for_each_assembles_its_result(any_url, tally, calm):
    store, inputs = open_store(any_url), {"text": "", "items": list("012345")}
    # Three stuck items use up the concurrency, so the last one has not begun.
    stuck = ["a[0]", "a[2]", "a[4]"]
    with Child(flows.hang_at, "map", any_url, tally, stuck, inputs) as child:
        child.expect(*stuck)
        child.kill()
    assert "a[5]" not in tally.places()

    run = flows.build("map", store, tally).resume("run")

    assert run.scope["all"] == ["a0", "a1", "a2", "a3", "a4", "a5"]
    assert tally.counts() == {"a[1]": 1, "a[3]": 1, "a[5]": 1, "z": 1} | dict.fromkeys(stuck, 2)
    assert_keys_are_stable(tally)
    assert outcome(run) == outcome(flows.drive(flows.build("map", MemoryStore(), calm), calm, inputs))


@pytest.mark.parametrize("order", [("legal", "finance"), ("finance", "legal")], ids="-".join)
def test_parallel_gates_are_answered_in_either_order(order, any_url, tally, calm):
    first, second = order
    answers, following = {"legal": True, "finance": False}, {"legal": "b", "finance": "d"}
    store = open_store(any_url)
    with Child(flows.hang_at, "two-gates", any_url, tally, []) as child:
        child.expect("waiting")
        child.kill()
    assert {question.id for question in store.pending()} == set(order)

    in_child(flows.answer, any_url, first, answers[first])
    with Child(flows.hang_at, "two-gates", any_url, tally, [following[first]]) as child:
        child.expect(following[first])
        assert [question.id for question in store.pending()] == [second]
        child.kill()
    # This answer reaches a run whose owner is dead.
    in_child(flows.answer, any_url, second, answers[second])
    run = flows.build("two-gates", store, tally).resume("run")

    assert tally.counts() == {"a": 1, "c": 1, following[first]: 2, following[second]: 1, "z": 1}
    uninterrupted = flows.build("two-gates", MemoryStore(), calm)
    for question in uninterrupted.run(flows.INPUTS, run_id="run").pending:
        question.complete(answers[question.id])
    assert outcome(run) == outcome(uninterrupted.resume("run"))
