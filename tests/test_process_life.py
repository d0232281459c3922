"""Perdure inside a living process: exit, fork, Ctrl-C, cancellation, threads, loops and memory."""

import asyncio
import contextvars
import gc
import os
import signal
import sqlite3
import sys
import threading
import weakref
from contextlib import ExitStack, closing

import pytest

from perdure import ContextRevoked, MemoryStore, SqlStore, Workflow, agent, for_each, human, parallel, when
from support import programs
from support.processes import PATIENCE, Child, eventually, in_child
from support.waiting import Latch

linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, CPU affinity or /proc")


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path / 'runs.db'}"


@pytest.fixture(params=["memory", "sqlite", "custom", "custom-async"])
def kind(request, url):
    """What `programs.make_store` takes."""
    return url if request.param == "sqlite" else request.param


@linux
@pytest.mark.parametrize("pinned", [False, True], ids=["any-core", "one-core"])
@pytest.mark.parametrize("what", ["async-use", "work-in-flight", "daemons-waiting", "daemons-working"])
def test_exit_is_clean(what, pinned, url):
    with ExitStack() as stack:
        kinds = ["memory", url, "custom", "custom-async"]
        children = [stack.enter_context(Child(programs.exit_after, what, kind, pinned)) for kind in kinds]
        for child in children:
            child.expect(6)
            child.finish()


def test_an_exit_handler_that_runs_after_ours_can_use_workflows(url):
    script = """
        import asyncio, atexit, sys
        atexit.register(lambda: say([workflow.run().output, asyncio.run(workflow.arun()).output]))

        from perdure import SqlStore, Workflow
        from support.processes import say

        async def answer():
            return 42

        workflow = Workflow("late", answer, store=SqlStore(sys.argv[1]))
        workflow.run()
    """
    assert in_child(script, url) == [42, 42]


@linux
def test_parent_and_child_both_work_after_a_fork(kind, url):
    with Child(programs.use_and_fork, kind) as child:
        # Only a database shows the parent its children's four runs.
        child.expect([[6, 6]] * 4 + [9 if kind == url else 5])
        assert child.wait() == 0, child.stderr


@pytest.mark.parametrize("is_async", [False, True], ids=["run", "arun"])
@pytest.mark.parametrize("where", ["sync", "threaded", "async", "sleep"])
def test_ctrl_c_releases_the_run(where, is_async, url):
    workflow = programs.interruptible(where, url, hangs=False)
    with Child(programs.await_ctrl_c, where, url, is_async) as child:
        child.expect("first")
        if where == "sleep":
            eventually(lambda: workflow.store.get("run").history)
        else:
            child.expect("inside")
        child.signal(signal.SIGINT)
        if where == "async":
            child.expect("cleaned up")
        child.expect("interrupted")

        run = workflow.store.get("run")
        assert (run.status, run.error) == ("queued", None)
        assert [(record.path, record.status) for record in run.history] == [("first", "completed")]
        # Resuming a sleep only waits out the rest of it.
        if where != "sleep" or not is_async:
            run = workflow.resume("run")
            assert run.output == "end"
            assert {(record.status, record.attempt) for record in run.history} == {("completed", 1)}
        child.tell()
        child.expect(6)
        child.finish()


def test_cancelling_the_task_stops_agents_and_releases_the_run(any_store):
    events, hangs = [], True
    thread_began, thread_may_end, thread_ended = threading.Event(), Latch(), threading.Event()

    def threaded(ctx):
        if hangs:
            thread_began.set()
            thread_may_end.hold()
            try:
                ctx.once("late", events.append, "late effect")
            except ContextRevoked:
                events.append("revoked")
            thread_ended.set()
            return "stale"
        return "fresh"

    async def suspended():
        if hangs:
            try:
                events.append("began")
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0)
                events.append("cleaned up")

    workflow = Workflow("w", parallel(agent(threaded, output_key="out"), suspended), output_key="out", store=any_store)

    async def main():
        nonlocal hangs
        task = asyncio.create_task(workflow.arun(run_id="run"))
        await asyncio.to_thread(eventually, lambda: events and thread_began.is_set())
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert events == ["began", "cleaned up"]
        assert asyncio.all_tasks() == {asyncio.current_task()}

        thread_may_end.release()
        assert await asyncio.to_thread(thread_ended.wait, PATIENCE)
        assert events == ["began", "cleaned up", "revoked"]
        run = await any_store.aget("run")
        assert (run.status, run.history) == ("queued", [])
        hangs = False
        return await workflow.aresume("run")

    assert asyncio.run(main()).output == "fresh"


@pytest.mark.skipif(sys.version_info < (3, 11), reason="asyncio.run handles Ctrl-C from 3.11")
def test_ctrl_c_that_reaches_another_thread_ends_an_async_run():
    script = """
        import asyncio, signal, sys, threading

        from perdure import Workflow
        from support.processes import eventually, say

        def blocked():
            eventually(lambda: sys._current_frames()[threading.main_thread().ident].f_code.co_name == "select")
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
            threading.Event().wait()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            asyncio.run(Workflow("w", blocked).arun())
        except KeyboardInterrupt:
            say("interrupted")
    """
    assert in_child(script) == "interrupted"


def test_a_task_cancelled_at_any_moment_leaves_the_run_resumable(any_store):
    workflow = programs.mixed(any_store)

    async def cancel_after(turns):
        task = asyncio.create_task(workflow.arun(run_id=str(turns)))
        for _ in range(turns):
            await asyncio.sleep(0.0002)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() or task.result().output == 6
        return (await workflow.arun(run_id=str(turns))).output

    assert [asyncio.run(cancel_after(turns)) for turns in range(15)] == [6] * 15


def test_arun_is_an_ordinary_coroutine(any_store):
    workflow = programs.mixed(any_store)

    async def main():
        task = asyncio.create_task(workflow.arun())
        return await asyncio.gather(task, workflow.arun(), asyncio.wait_for(workflow.arun(), PATIENCE))

    assert asyncio.run(workflow.arun()).output == 6
    assert [run.output for run in asyncio.run(main())] == [6, 6, 6]


def test_async_agents_run_on_the_callers_loop(store):
    async def which_loop():
        return id(asyncio.get_running_loop())

    async def main():
        return (await Workflow("w", which_loop, store=store).arun()).output, await which_loop()

    agents, callers = asyncio.run(main())
    assert agents == callers


def test_blocking_runs_share_one_loop_so_that_async_clients_last(store):
    loops = []

    async def note_loop():
        loops.append(asyncio.get_running_loop())

    inner = Workflow("inner", note_loop, store=store)
    inner.run()
    inner.run()
    Workflow("outer", agent(lambda: inner.run().output, name="threaded", timeout=PATIENCE), store=store).run()
    assert loops == [loops[0]] * 3


def test_agents_get_a_copy_of_the_callers_contextvars(store, call):
    tenant, seen = contextvars.ContextVar("tenant"), []

    def look():
        seen.append(tenant.get(None))
        tenant.set("changed")
        return True

    async def look_async():
        return look()

    workflow = Workflow(
        "w",
        look,
        look_async,
        agent(look, name="timed", timeout=PATIENCE),
        parallel(agent(look, name="left"), agent(look_async, name="right")),
        when(look, for_each("items", agent(look, name="each"))),
        store=store,
    )
    tenant.set("acme")
    call(workflow.run, {"items": [1, 2]})
    assert seen == ["acme"] * 8
    assert tenant.get() == "acme"


def test_sync_agents_can_use_the_callers_sqlite3_connection(any_store):
    with closing(sqlite3.connect(":memory:")) as connection:

        def query(ctx):
            return ctx.once("query", lambda: connection.execute("select 42").fetchone()[0])

        async def between():
            pass

        has_rows = when(lambda: connection.execute("select 1").fetchone(), agent(query, name="again"))
        assert Workflow("w", query, between, has_rows, store=any_store).run().output == 42


def test_a_blocking_call_works_in_a_running_loop(any_store):
    async def main():
        return any_store.get(programs.mixed(any_store).run().id).output

    assert asyncio.run(main()) == 6


def test_a_notebook_can_block_and_await(url, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cells = [
        "from perdure import SqlStore, Workflow, human\n"
        "async def draft(): return 'text'\n"
        f"workflow = Workflow('w', draft, human('ok', prompt='Fine?'), store=SqlStore({url!r}))",
        "run = workflow.run(run_id='run'); run.status",
        "run.pending[0].complete('yes'); (await workflow.aresume('run')).output",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.NotebookClient(notebook, timeout=PATIENCE).execute()
    shown = [output["data"]["text/plain"] for cell in notebook.cells for output in cell.outputs]
    assert shown == ["'waiting'", "'yes'"]


def test_blocking_runs_nest_inside_every_kind_of_agent(kind):
    assert in_child(programs.nest_in_every_way, kind) == [8] * 18


def test_system_exit_in_an_agent_reaches_the_caller_and_is_no_failure(url):
    with Child(programs.exit_in_agents, url) as child:
        outcomes = child.read()
        assert child.wait() == 0, child.stderr
    names = ["sync", "threaded", "async", "subtask", "awaitable"]
    assert outcomes == {name + how: [3, "stayed"] for name in names for how in ("", " under arun")}


def test_workflows_stores_and_deps_are_collected(kind, call):
    class Service:
        """Refers to itself through its workflow's agents."""

        def __init__(self):
            self.store = programs.make_store(kind)
            steps = parallel(self.plain, self.coroutine), agent(self.failing, on_error=lambda error: None)
            self.workflow = Workflow("w", *steps, human("ok", prompt="Fine?"), store=self.store, deps=self)

        def plain(self, ctx):
            return ctx.once("one", lambda: 1)

        async def coroutine(self):
            return 2

        def failing(self):
            raise ValueError(self)

    service = Service()
    assert call(service.workflow.run).status == "waiting"
    references = [weakref.ref(held) for held in (service, service.store, service.workflow)]
    del service

    def are_gone():
        gc.collect()
        return not any(reference() for reference in references)

    assert eventually(are_gone)


def test_a_finished_loop_is_collected():
    async def main():
        await programs.mixed(MemoryStore()).arun()
        return weakref.ref(asyncio.get_running_loop())

    loop = asyncio.run(main())
    assert eventually(lambda: gc.collect() >= 0 and loop() is None)


@linux
def test_a_dropped_store_closes_its_connections(tmp_path):
    def open_files():
        return len(os.listdir("/proc/self/fd"))

    def use():
        assert programs.mixed(SqlStore(tmp_path / "runs.db")).run().output == 6
        gc.collect()

    use()
    before = open_files()
    for _ in range(20):
        use()
    assert eventually(lambda: open_files() < before + 10)


@linux
def test_waiting_runs_hold_no_thread_task_or_file(url):
    contexts = weakref.WeakSet()

    def prepare(ctx):
        contexts.add(ctx)

    async def review(ctx):
        contexts.add(ctx)
        return ctx.ask("ok", "Fine?")

    def held():
        return len(os.listdir("/proc/self/task")) + len(os.listdir("/proc/self/fd"))

    async def main(workflow):
        await workflow.arun()
        before = held()
        for _ in range(60):
            await workflow.arun()
        assert asyncio.all_tasks() == {asyncio.current_task()}
        # Pools may have grown a little, but not with the number of runs.
        assert held() < before + 20

    with SqlStore(url) as store:
        asyncio.run(main(Workflow("w", parallel(human("fine", prompt="Fine?"), prepare), review, store=store)))
        asyncio.run(main(Workflow("v", prepare, review, store=store)))
        assert len(store.runs("waiting")) == 122
    assert eventually(lambda: gc.collect() >= 0 and not contexts)
