import pytest

from perdure import PerdureError, Store, StoreError, Workflow, agent
from support.steps import gate
from support.stores import DictStore


class Faulty(DictStore):
    """The append with number `at` goes wrong once, in the given way."""

    def __init__(self, fault, at):
        super().__init__()
        self.fault, self.at = fault, at

    def append(self, run_id, seq, entry):
        if seq != self.at:
            return super().append(run_id, seq, entry)
        self.at = None
        if self.fault != "raises":
            super().append(run_id, seq, entry)
        if self.fault == "denies its write":
            return False
        raise ConnectionError(self.fault)


@pytest.mark.parametrize("fault", ["raises", "loses its reply", "denies its write"])
@pytest.mark.parametrize("at", range(5))
def test_one_fault_at_any_append_repeats_nothing(call, fault, at):
    store, calls = Faulty(fault, at), []
    step = agent(lambda ctx: calls.append(ctx.path) or ctx.scope.append("log", ctx.path))
    workflow = Workflow("w", step.named("a"), gate(), step.named("b"), store=store)
    call(call(workflow.run, run_id="r").pending[0].complete, True)
    assert call(workflow.resume, "r").scope["log"] == calls == ["a", "b"]
    assert store.at is None


def test_an_outage_stops_the_run_and_it_can_be_resumed():
    class Down(DictStore):
        lease, is_down = 1, False

        def append(self, *arguments):
            if self.is_down:
                raise ConnectionError("down")
            return super().append(*arguments)

    store, calls = Down(), []
    workflow = Workflow("w", gate(), lambda: calls.append(1), store=store)
    workflow.run(run_id="r").pending[0].complete(True)
    store.is_down = True
    with pytest.raises(StoreError) as caught:
        workflow.resume("r")
    assert isinstance(caught.value.__cause__, ConnectionError) and calls == []
    store.is_down = False
    assert (workflow.resume("r").status, calls) == ("completed", [1])


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    ("method", "reply"),
    [
        ("append", None),
        ("append", False),
        ("load", None),
        ("load", ["text"]),
        ("load", b"x"),
        ("run_ids", [1]),
        ("run_ids", "r"),
    ],
)
def test_a_wrong_reply_is_a_store_error(method, reply):
    store = type("Wrong", (DictStore,), {method: lambda *_: reply})()
    with pytest.raises(StoreError):
        store.runs() if method == "run_ids" else Workflow("w", gate(), store=store).run(run_id="r")


def test_an_incomplete_store_is_told_what_it_lacks():
    with pytest.raises(PerdureError, match="append"):
        Workflow("w", gate(), store=type("Empty", (Store,), {})()).run()


@pytest.fixture
def workflow():
    workflow = Workflow("w", lambda: 1, gate(), store=DictStore())
    for run_id in ("r", "other"):
        workflow.run(run_id=run_id).pending[0].complete(True)
    return workflow


DAMAGE = {
    "flipped": lambda j: [j[0], j[1][:-1] + bytes([j[1][-1] ^ 1]), *j[2:]],
    "cut": lambda j: [*j[:-1], j[-1][:-1]],
    "empty": lambda j: [b"", *j[1:]],
    "gap": lambda j: [j[0], *j[2:]],
    "headless": lambda j: j[1:],
    "reversed": lambda j: j[::-1],
    "repeated": lambda j: [*j, j[-1]],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_journal_is_reported_and_left_alone(workflow, damage):
    store = workflow.store
    store.journals["r"] = DAMAGE[damage](store.journals["r"])
    before = list(store.journals["r"])
    for method in (store.get, workflow.resume, workflow.run):
        with pytest.raises(StoreError, match=r"[\"']r[\"']"):
            method(run_id="r")
    assert store.journals["r"] == before
    assert workflow.resume("other").status == "completed"


def test_another_runs_answer_is_not_taken(workflow):
    journals = workflow.store.journals
    journals["r"][-1] = journals["other"][-1]
    assert workflow.resume("r").status == "waiting"


@pytest.mark.parametrize("index", [0, -1])
def test_a_newer_format_asks_for_an_upgrade(workflow, index):
    journal = workflow.store.journals["r"]
    journal[index] = b"\x63" + journal[index][1:]
    with pytest.raises(StoreError, match="upgrade"):
        workflow.resume("r")


@pytest.mark.timeout(10)
def test_a_store_that_drops_an_entry_it_acknowledged_is_noticed():
    class Forgetful(DictStore):
        def append(self, run_id, seq, entry):
            return seq == 2 or super().append(run_id, seq, entry)

    step = agent(lambda: 1)
    with pytest.raises(StoreError):
        Workflow("w", *map(step.named, "abcdefg"), store=Forgetful()).run()


def test_a_step_that_could_not_be_recorded_does_not_start_the_next():
    class Down(DictStore):
        lease = 1

        def append(self, *arguments):
            if calls:
                raise ConnectionError("down")
            return super().append(*arguments)

    calls = []
    step = agent(lambda ctx: calls.append(ctx.path))
    with pytest.raises(StoreError):
        Workflow("w", step.named("a"), step.named("b"), store=Down()).run()
    assert calls == ["a"]
