"""Steps that run while a question is open."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from perdure import (
    InvalidArgument,
    InvalidWorkflow,
    LlmAgent,
    NoSuchPending,
    PendingResponse,
    RunFailed,
    Worker,
    Workflow,
    WorkflowChanged,
    agent,
    child,
    first,
    for_each,
    human,
    loop,
    parallel,
    sequence,
    sleep,
    tool,
    wait_for,
)
from perdure.testing import TIMEOUT, Answer, ScriptedModel, check_recovery, make_context
from support.agents import use
from support.processes import PATIENCE, eventually

DAY = 86400


@pytest.fixture
def sent():
    return []


@pytest.fixture
def say(sent):
    def say(name, **options):
        return agent(lambda ctx: sent.append((name, ctx.question.id)), name=name, **options)

    return say


@pytest.fixture
def chase(say):
    return sequence(say("notify"), sleep(DAY), say("remind"), sleep(2 * DAY), say("escalate"))


def gate(meanwhile, **options):
    return human("ok", prompt="Refund?", **{"answer_type": bool, "meanwhile": meanwhile} | options)


def names(sent):
    return [name for name, _ in sent]


def test_it_notifies_reminds_and_escalates_under_one_id(any_store, perdure_clock, chase, sent):
    workflow = Workflow("w", gate(chase), store=any_store)
    (question,) = workflow.run(run_id="R").pending
    for expected in (["notify", "remind"], ["notify", "remind", "escalate"]):
        perdure_clock.advance_to(any_store.get("R").wake_at)
        assert workflow.resume("R").pending == [question] and names(sent) == expected
    assert any_store.get("R").wake_at is None and {id for _, id in sent} == {"ok"}
    question.complete(True)
    assert workflow.resume("R").output is True


def test_an_answer_stops_it_even_if_a_reminder_fell_due_first(store, perdure_clock, chase, sent):
    workflow = Workflow("w", gate(chase), wait_for("later", output_key="later"), store=store)
    (question,) = workflow.run(run_id="R").pending
    perdure_clock.advance(2 * DAY)
    question.complete(False)
    run = workflow.resume("R")
    assert names(sent) == ["notify"] and run.wake_at is None and [wait.name for wait in run.waiting_for] == ["later"]


def test_the_deadline_stops_it(store, perdure_clock, chase, sent):
    workflow = Workflow("w", gate(chase, timeout=DAY / 2, default=False), store=store)
    perdure_clock.advance_to(workflow.run(run_id="R").wake_at)
    assert workflow.resume("R").output is False and names(sent) == ["notify"]


def test_it_starts_again_whenever_the_question_opens_again(store, perdure_clock):
    @dataclass
    class Amount:
        value: int

        def __post_init__(self):
            assert self.value > 0, "too small"

    seen = []
    notify = agent(lambda ctx: seen.append((ctx.question.rejected, ctx.idempotency_key)), name="notify")
    workflow = Workflow("w", gate(notify, answer_type=Amount, timeout=60), store=store)
    workflow.run(run_id="R").pending[0].complete({"value": 0})
    workflow.resume("R")
    perdure_clock.advance(61)
    with pytest.raises(RunFailed, match="in time"):
        workflow.resume("R")
    workflow.resume("R").pending[0].complete({"value": 1})
    assert workflow.resume("R").output == Amount(1)
    assert seen[0][0] is None and "too small" in seen[1][0] and len({key for _, key in seen}) == len(seen) == 3


def test_its_steps_share_their_writes_and_leave_none(store):
    seen = []
    post = agent(lambda ticket: f"message about {ticket}", name="post", output_key="message")
    spoil = agent(lambda ctx, message: seen.append(message) or ctx.scope.update(ticket="other"), name="spoil")
    both = parallel(*(human(key, prompt="?", meanwhile=sequence(post, spoil)) for key in "ab"))
    workflow = Workflow("w", both, store=store)
    run = workflow.run({"ticket": "T"}, run_id="R")
    assert run.scope == {"ticket": "T"} and seen == ["message about T"] * 2
    store.complete_many([("R", "a", 1), ("R", "b", 2)])
    assert workflow.resume("R").scope == {"ticket": "T", "a": 1, "b": 2}


@pytest.mark.parametrize("around", [lambda step: step, parallel, lambda step: child(Workflow("kid", step))])
def test_its_failure_is_reported_and_leaves_the_question_open(store, caplog, around):
    @agent
    def notify():
        raise ConnectionError("chat is down")

    workflow = Workflow("w", for_each("items", gate(around(notify)), name="all", output_key="all"), store=store)
    run = workflow.run({"items": [1]}, run_id="R")
    assert (run.status, run.error, run.items("all")[0].status) == ("waiting", None, "waiting")
    assert (
        "chat is down" in str(run.history[-1].error) and "stays open" in caplog.text and "chat is down" in caplog.text
    )
    run.pending[0].complete(True)
    assert workflow.resume("R").output == [True]


def test_an_answer_cancels_a_call_under_way(any_store):
    began, cancelled = threading.Event(), threading.Event()

    async def notify():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    workflow = Workflow("w", gate(notify), store=any_store)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(workflow.run, run_id="R")
        assert began.wait(PATIENCE)
        any_store.complete("R", "ok", True)
        assert running.result(PATIENCE).output is True and cancelled.wait(PATIENCE)


def test_a_call_that_can_be_undone_finishes_and_is_undone_only_with_the_run(store):
    began, go_on, undone = threading.Event(), threading.Event(), []
    hold = agent(lambda: began.set() or go_on.wait(PATIENCE), name="hold", compensate=lambda held: undone.append(held))
    workflow = Workflow("w", gate(hold), human("next", prompt="?"), store=store)
    with Worker(store, [workflow]):
        workflow.start(run_id="R")
        assert began.wait(PATIENCE)
        store.complete("R", "ok", True)
        go_on.set()
        eventually(lambda: [question.id for question in store.pending()] == ["next"])
        assert undone == []
        store.cancel("R")
        eventually(lambda: undone == [True])


def test_what_it_waits_for_is_given_up(store):
    waits = parallel(human("boss", prompt="?"), child(Workflow("kid", human("q", prompt="?")), run_id="K"))
    workflow = Workflow("w", gate(waits), human("next", prompt="?"), store=store)
    assert [question.id for question in workflow.run(run_id="R").pending] == ["ok", "ok/boss[0]"]
    store.complete("R", "ok", True)
    assert [question.id for question in workflow.resume("R").pending] == ["next"]
    assert store.get("K").status == "cancelled"
    with pytest.raises(NoSuchPending, match="withdrawn"):
        store.complete("R", "ok/boss[0]", True)


def test_it_can_answer_the_question_itself(any_store):
    policy = agent(lambda ctx: ctx.question.complete(ctx.question.data["amount"] < 50, by="policy"), name="policy")
    workflow = Workflow("w", gate(policy, show=["amount"], by_key="who"), store=any_store)
    assert workflow.run({"amount": 40}).scope == {"amount": 40, "ok": True, "who": "policy"}


def test_each_item_has_its_own_question_and_iteration(store, perdure_clock):
    seen = []
    remind = agent(lambda ctx, item: seen.append((item, ctx.iteration, ctx.question.id)), name="remind")
    outside = agent(lambda ctx: ctx.question, name="outside")
    workflow = Workflow("w", for_each("items", gate(sequence(sleep(DAY), remind))), outside, store=store)
    workflow.run({"items": list("abc")}, run_id="R").pending[0].complete(True)
    perdure_clock.advance_to(workflow.resume("R").wake_at)
    perdure_clock.advance(1)
    store.complete_many(("R", question.id, True) for question in workflow.resume("R").pending)
    assert workflow.resume("R").status == "completed" and store.get("R").output is None
    assert sorted(seen) == [("b", 1, "ok[1]"), ("c", 2, "ok[2]")]


def test_a_race_that_withdraws_the_question_stops_it(store, perdure_clock, say, sent):
    nagging = loop(say("remind"), sleep(DAY), max_iterations=9)
    workflow = Workflow("w", first(gate(nagging), sleep(1.5 * DAY)), human("next", prompt="?"), store=store)
    run = workflow.run(run_id="R")
    while run.wake_at:
        perdure_clock.advance_to(run.wake_at)
        run = workflow.resume("R")
    assert names(sent) == ["remind"] * 2 and [question.id for question in run.pending] == ["next"]


@pytest.mark.parametrize("is_child", [False, True])
def test_a_tool_s_runs_only_for_its_approval(store, perdure_clock, chase, sent, is_child):
    def refund(amount: int, ctx):
        return ctx.ask("sure", "Sure?", bool) if amount > 1 else "paid"

    options = {"approval": lambda arguments: arguments["amount"] > 1, "meanwhile": chase}
    step = Workflow("refund", agent(refund)).as_tool(**options) if is_child else tool(refund, **options)
    model = ScriptedModel(use("refund", amount=1), use("refund", amount=2), "done")
    workflow = Workflow("w", LlmAgent("clerk", model, "?", tools=[step]), store=store)
    perdure_clock.advance_to(workflow.run(run_id="R").wake_at)
    workflow.resume("R").pending[0].complete(True)
    assert workflow.resume("R").wake_at is None
    store.pending()[0].complete(True)
    assert workflow.resume("R").output == "done"
    assert sent == [("notify", "clerk/refund[1]"), ("remind", "clerk/refund[1]")]


def test_a_wrapped_tool_keeps_it(store, say, sent):
    inner = tool(lambda: 1, name="pay", approval=True, meanwhile=say("notify"))
    clerk = LlmAgent("clerk", ScriptedModel(use("pay")), "?", tools=[tool(inner, timeout=9)])
    assert Workflow("w", clerk, store=store).run().pending and names(sent) == ["notify"]


def test_it_can_be_added_while_a_run_waits_and_is_not_changed_unnoticed(store, say, sent):
    def deploy(meanwhile):
        return Workflow("w", when_asked := gate(meanwhile), when_asked.named("again"), store=store)

    (question,) = deploy(None).run(run_id="R").pending
    assert deploy(say("notify")).resume("R").pending == [question] and names(sent) == ["notify"]
    assert deploy(sequence(say("notify"), say("log"))).resume("R").pending and names(sent) == ["notify", "log"]
    with pytest.raises(WorkflowChanged, match="ok/notify"):
        deploy(None).resume("R")
    assert deploy(None).resume("R", accept_changes=True).pending == [question]
    question.complete(True)
    assert [question.id for question in deploy(None).resume("R").pending] == ["again"]


def test_a_fork_asks_and_notifies_anew(store, say, sent):
    workflow = Workflow("w", gate(say("notify")), agent(lambda: 1, name="after"), store=store)
    workflow.run(run_id="R").pending[0].complete(True)
    workflow.resume("R")
    with pytest.raises(InvalidArgument, match='fork from "ok"'):
        store.fork("R", "notify")
    assert workflow.resume(store.fork("R", "after").id).output == 1
    assert workflow.resume(store.fork("R", "ok", keep_answers=True).id).output == 1 and len(sent) == 1
    assert workflow.resume(store.fork("R", "ok").id).pending and len(sent) == 2


@pytest.mark.parametrize("rival", [human("other", prompt="?"), sleep(DAY)])
def test_a_call_that_has_to_finish_does_not_cost_the_answer_its_race(store, perdure_clock, rival):
    began, go_on = threading.Event(), threading.Event()
    hold = agent(lambda: began.set() or go_on.wait(PATIENCE), name="hold", compensate=lambda held: None)
    seen = []
    workflow = Workflow("w", first(gate(hold), rival, winner_key="winner"), store=store, listeners=[seen.append])
    with ThreadPoolExecutor() as pool:
        running = pool.submit(workflow.run, run_id="R")
        assert began.wait(PATIENCE)
        store.complete("R", "ok", True)
        perdure_clock.advance(2 * DAY)
        if rival.name == "other":
            store.complete("R", "other", True)
        eventually(lambda: sum(event.kind == "answered" for event in seen) == 1 + (rival.name == "other"))
        go_on.set()
        assert running.result(PATIENCE).scope == {"ok": True, "winner": "ok"}


def test_its_undoing_sees_the_same_item(store):
    undone = []
    hold = agent(
        lambda ctx: ctx.iteration, name="hold", compensate=lambda done, ctx: undone.append((done, ctx.iteration))
    )
    workflow = Workflow("w", for_each("items", gate(hold)), store=store)
    store.cancel(workflow.run({"items": list("abc")}, run_id="R").id)
    workflow.resume("R")
    assert sorted(undone) == [(0, 0), (1, 1), (2, 2)]


def test_a_sleep_is_never_taken_for_another_after_a_deploy(store, perdure_clock, say):
    def deploy(*steps):
        return Workflow("w", gate(sequence(*steps)), store=store)

    start, end = [say("notify"), sleep(DAY)], [say("purge")]
    deploy(*start, say("remind"), sleep(DAY), say("warn"), sleep(30 * DAY), *end).run(run_id="R")
    perdure_clock.advance(DAY + 1)
    deploy(*start, say("nudge", renamed_from="remind"), sleep(DAY), say("warn"), sleep(30 * DAY), *end).resume("R")
    assert deploy(*start, say("again", renamed_from="nudge"), sleep(DAY)).resume("R").status == "waiting"
    with pytest.raises(WorkflowChanged, match="sleep:remind"):
        deploy(*start, say("again"), say("warn"), sleep(30 * DAY), *end).resume("R")
    with pytest.raises(InvalidWorkflow, match="name="):
        deploy(*start, sleep(30 * DAY), *end)


def test_what_could_not_work_is_refused(say):
    with pytest.raises(InvalidWorkflow, match="never run"):
        tool(lambda: 1, name="pay", meanwhile=say("notify"))
    with pytest.raises(InvalidWorkflow, match="cut short"):
        Workflow("w", gate(first(say("hold", compensate=lambda _: None), sleep(1))))
    with pytest.raises(InvalidWorkflow, match="must be an agent"):
        gate([say("notify")])


def test_it_is_drawn_beside_its_question(chase):
    chart = Workflow("w", gate(chase), agent(lambda: 1, name="after")).to_mermaid()
    assert 'n1 -->|"meanwhile"| n2' in chart and "n1 --> n7" in chart and "sleep:remind" in chart


@pytest.mark.parametrize(
    ("mode", "answer", "expected"),
    [("kill", Answer(True, after=2 * DAY), 2), ("simulate", TIMEOUT, 3), ("simulate", True, 1)],
)
def test_each_message_is_sent_once_after_any_crash(mode, answer, expected):
    def build(folder):
        def say(name):
            return agent(lambda ctx: (folder / ctx.idempotency_key).with_suffix(f".{name}").touch(), name=name)

        chase = sequence(say("notify"), sleep(DAY), say("remind"), sleep(2 * DAY), say("escalate"))
        return Workflow("w", gate(chase, timeout=9 * DAY, default=False))

    def observe(folder):
        messages = sorted(path.suffix for path in folder.iterdir() if "runs" not in path.name)
        assert len(messages) == expected
        return messages

    report = check_recovery(build, setup=lambda folder: folder, answers={"ok": answer}, observe=observe, mode=mode)
    assert ("ok/remind[0]" in {point.step for point in report.crash_points}) == (expected > 1)


def test_one_of_its_agents_can_be_called_directly(say, sent):
    say("notify")(make_context(question=PendingResponse("ok")))
    assert sent == [("notify", "ok")] and make_context().question is None


def test_the_history_says_how_long_each_call_took(store, perdure_clock):
    slow = agent(lambda: perdure_clock.advance(60), name="slow")
    workflow = Workflow("w", gate(sequence(sleep(DAY), slow)), store=store)
    perdure_clock.advance_to(workflow.run(run_id="R").wake_at)
    asked, slept, called = (record.duration for record in workflow.resume("R").history)
    assert asked is slept is None and 60 <= called.total_seconds() < DAY
