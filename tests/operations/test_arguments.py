"""An argument applies, is refused, or gives a warning."""

import base64
import secrets
import sqlite3
import threading
import warnings
from contextlib import closing, contextmanager

import pytest

from perdure import (
    InvalidArgument,
    MemoryStore,
    OpenAIChat,
    Retry,
    RunConflict,
    SqlRetriever,
    SqlStore,
    StoreError,
    Worker,
    Workflow,
    agent,
    for_each,
    human,
    supervisor,
    tool,
    when,
)
from perdure.otel import TracingListener
from perdure.testing import ScriptedModel, check_recovery, crash_at
from support.chat_server import ChatServer
from support.databases import execute
from support.steps import Idle
from support.stores import DictStore
from support.tracing import traced_in_memory


def step(name):
    return agent(lambda: name, name=name)


@pytest.mark.parametrize("method", ["run", "start"])
@pytest.mark.parametrize("other", [{"labels": {"customer": "ann"}}, {"labels": {"new": "1"}}, {"conversation_id": "d"}])
def test_a_known_run_refuses_labels_that_it_does_not_have(store, call, method, other):
    begin = getattr(Workflow("w", step("a"), store=store), method)
    call(begin, run_id="r", labels={"customer": "joe", "plan": "free"}, conversation_id="c")
    with pytest.raises(RunConflict, match="other labels"):
        call(begin, run_id="r", **other)
    for same in ({}, {"labels": {"plan": "free"}}, {"conversation_id": "c"}):
        assert call(begin, run_id="r", **same).labels["customer"] == "joe"


def test_a_conversation_cannot_be_named_in_two_ways(store):
    workflow = Workflow("w", store=store)
    with pytest.raises(InvalidArgument, match="differ"):
        workflow.run(conversation_id="a", labels={"conversation_id": "b"})
    assert workflow.run(conversation_id="a", labels={"conversation_id": "a"}).labels == {"conversation_id": "a"}


@pytest.mark.parametrize(
    "other", [{"from_step": "a"}, {"updates": {"x": 2}}, {"updates": None}, {"keep_answers": True}]
)
def test_a_forks_id_cannot_be_used_for_another_fork(store, other):
    workflow = Workflow("w", step("a"), step("b"), human("ok", prompt="?"), store=store)
    workflow.run(run_id="r").pending[0].complete(True)
    fork = {"run_id": "r", "from_step": "b", "updates": {"x": 1, "y": 1}, "new_id": "f"}
    workflow.fork(**fork)
    with pytest.raises(RunConflict, match="another id"):
        store.fork(**fork | other)
    assert store.fork(**fork | {"updates": {"y": 1, "x": 1}}).status == "waiting"


def test_a_list_is_not_taken_for_true(store):
    workflow = Workflow("w", step("a"), store=store)
    workflow.run(run_id="r")
    with pytest.raises(InvalidArgument, match="keep_answers must be True or False"):
        store.fork("r", "a", keep_answers=["ok"])
    with pytest.raises(InvalidArgument, match="accept_changes must be True or False"):
        workflow.resume("r", accept_changes="false")
    assert workflow.resume("r", accept_changes=1).output == "a"


def test_a_first_pause_longer_than_the_default_limit_applies(store):
    run = Workflow("w", agent(lambda: 1 / 0, retry=Retry(backoff=300)), store=store).run()
    assert (run.wake_at - run.history[0].at).total_seconds() == 300


def test_a_listener_that_would_never_run_is_refused():
    with pytest.raises(InvalidArgument, match="yields"):
        Workflow("w", listeners=[lambda event: (yield event)])


def test_a_nested_workflows_listeners_hear_its_steps_once():
    own, shared = [], []
    deepest = Workflow("deepest", step("c"), listeners=[own.append])
    inner = Workflow("inner", step("b"), deepest, listeners=[own.append, shared.append])
    Workflow("outer", step("inner2"), for_each("items", inner), listeners=[shared.append]).run({"items": [1]})
    paths = ["inner/b[0]", "inner/deepest/c[0]"]
    assert [(event.path, event.kind) for event in own] == [(p, k) for p in paths for k in ("started", "completed")]
    assert [event.path for event in shared if event.kind == "started"] == ["inner2", *paths]


@pytest.mark.parametrize("on_outer_too", [False, True])
def test_tracing_given_to_a_nested_workflow_makes_each_span_once(on_outer_too):
    provider, exporter = traced_in_memory()
    inner = Workflow("inner", step("a"), listeners=[TracingListener(provider)])
    Workflow("outer", inner, listeners=[TracingListener(provider)] * on_outer_too).run()
    assert [span.name for span in exporter.get_finished_spans()] == ["invoke_agent a", "invoke_workflow outer"]


@pytest.mark.parametrize("method", ["run", "start", "check"])
@pytest.mark.parametrize("option", [{"version": "1"}, {"store": MemoryStore()}])
def test_a_nested_option_that_cannot_apply_warns_once(store, method, option):
    outer = Workflow("outer", Workflow("inner", step("a"), **option), store=store, version="10")
    with pytest.warns(UserWarning, match=f"{next(iter(option))}= of 'inner'") as warned:
        getattr(outer, method)(), getattr(outer, method)()
    assert [warning.filename for warning in warned] == [__file__]


def test_nested_options_that_agree_give_no_warning(tmp_path):
    inner = Workflow("inner", step("a"), store=SqlStore(tmp_path / "runs.db"), version="2")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        outer = Workflow("outer", Workflow("middle", inner), store=SqlStore(tmp_path / "runs.db"), version="7+2")
        assert outer.run().output == "a"
        Worker(inner.store, outer)


def test_a_worker_on_another_store_than_its_workflows_warns(tmp_path):
    workflow = Workflow("w", store=SqlStore(tmp_path / "runs.db"))
    with pytest.warns(UserWarning, match="give both the same store"):
        Worker(SqlStore(tmp_path / "runs.db", table_prefix="other_"), workflow)


def test_leaving_a_workers_block_keeps_the_grace_that_stop_gave(store):
    begun, may_end = threading.Event(), threading.Event()
    workflow = Workflow("w", lambda: begun.set() or may_end.wait(60), store=store)
    run = workflow.start()
    with Worker(store, workflow, grace=0) as worker:
        assert begun.wait(60)
        worker.stop(grace=60)
        threading.Timer(0.2, may_end.set).start()
    assert store.get(run.id).output is True


@pytest.mark.parametrize("kind", ["sql", "memory", "custom"])
def test_keys_that_are_assigned_later_apply(tmp_path, kind):
    store = {"sql": lambda: SqlStore(tmp_path / "runs.db"), "memory": MemoryStore, "custom": DictStore}[kind]()
    store.runs()
    store.encryption_keys = secrets.token_hex(32)
    assert Workflow("w", lambda text: text, store=store).run({"text": "SECRET"}, run_id="r").output == "SECRET"
    assert b"SECRET" not in b"".join(store.load("r", 0))


@pytest.mark.parametrize("how", ["class", "assignment"])
def test_a_lease_that_is_an_attribute_applies(new_database, how):
    url = new_database("sqlite")
    store = type("Patient", (SqlStore,), {"lease": 3600} if how == "class" else {})(url)
    if how == "assignment":
        store.lease = 3600
    read = agent(lambda: execute(url, "select lease_until - created_at from perdure_runs")[0][0], name="read")
    assert Workflow("w", read, store=store).run().output >= 3_599_000


def test_a_second_key_in_one_string_is_not_dropped(tmp_path):
    new, old = (base64.b64encode(secrets.token_bytes(32)).decode() for _ in range(2))
    Workflow("w", store=SqlStore(tmp_path / "runs.db", encryption_keys=old)).run(run_id="r")
    assert SqlStore(tmp_path / "runs.db", encryption_keys=f"{new}, {old}").get("r").status == "completed"
    with pytest.raises(StoreError):
        SqlStore(tmp_path / "runs.db", encryption_keys=f"{new}\n").get("r")
    with pytest.raises(InvalidArgument):
        SqlStore(tmp_path / "runs.db", encryption_keys=f"{new} {old}")


def test_instructions_reach_a_prompt_that_has_no_place_for_them(new_database):
    execute(url := new_database("sqlite"), "create table t (a)")
    model = ScriptedModel("select a from t")
    SqlRetriever(url, model, prompt="Tables: {schema}", instructions="Amounts are cents.").retrieve("?")
    assert model.prompts[0][0]["content"].endswith("\nAmounts are cents.")


def test_a_part_of_a_message_that_is_not_sent_warns():
    with ChatServer() as server, pytest.warns(UserWarning) as warned:
        server.script("Hello")
        OpenAIChat("m", server.url, "").chat([{"role": "user", "content": "?", "images": ["a.png"], "refusal": None}])
    assert ["'images'" in str(warning.message) for warning in warned if warning.category is UserWarning] == [True]


@pytest.mark.parametrize("kind", ["async", "context manager"])
def test_check_recovery_runs_any_kind_of_setup_and_observe(kind):
    effects = []

    async def clear():
        effects.clear()

    @contextmanager
    def clearing():
        yield effects.clear()

    async def observe():
        return effects

    workflow = Workflow("w", agent(lambda: effects.append(1), name="pay"))
    with pytest.raises(AssertionError, match=r"expected \[1\], found \[1, 1\]\n'pay' ran again"):
        check_recovery(workflow, setup=clear if kind == "async" else clearing, observe=observe)


def test_the_testing_kit_refuses_what_it_would_pass_over(store):
    workflow = Workflow("w", step("a"), store=store)
    for arguments in ({"events": "paid"}, {"answers": ["ok"]}):
        with pytest.raises(InvalidArgument, match="must be a dict"):
            check_recovery(workflow, **arguments)
    point = next(point for point in check_recovery(workflow).crash_points if point.when == "before")
    with pytest.raises(InvalidArgument, match="leave out when="):
        crash_at(workflow, point, when="after_write")


@pytest.mark.parametrize(
    ("build", "option"),
    [
        (lambda: tool(lambda: 1, name="t", optional=True), "optional="),
        (lambda: Idle(optional=True), "optional="),
        (lambda: supervisor(lambda messages: "", agent(lambda tenant: 1, name="a"), protect="tenent"), "tenent"),
    ],
)
def test_an_option_that_cannot_apply_gives_a_warning(build, option):
    with pytest.warns(UserWarning, match=option):
        build()


def test_a_predicates_dropped_write_is_logged(store, caplog):
    step = when(lambda ctx: ctx.scope.update(seen=True), lambda: 1)
    assert Workflow("w", step, store=store).run().scope == {} and "wrote 'seen'" in caplog.text


def test_a_parameter_that_no_row_filter_uses_gives_a_warning(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.execute("create table orders (tenant)")
    retriever = SqlRetriever(tmp_path / "shop.db", lambda messages: "select * from orders")
    with pytest.warns(UserWarning, match="'tenant', so it limits nothing"):
        retriever.retrieve("Which orders?", {"tenant": 1})
