"""Messages from Rust: none is delivered inside another of its job, and one that fails ends only that job."""

import asyncio
import functools
import inspect
import os
import sqlite3
import sys
import threading
import traceback

import pytest

from perdure import MemoryStore, RunFailed, SqlStore, Worker, Workflow, agent, for_each, parallel, sleep
from perdure._bridge import loop_waiter
from support import programs
from support.processes import PATIENCE, eventually
from support.stores import DictStore


class Stop(BaseException):
    pass


def depth():
    return len(inspect.stack(0))


def test_a_step_does_not_start_inside_the_wait_of_the_step_before(tmp_path):
    path, depths = tmp_path / "runs.db", []
    store = SqlStore(path)

    class Lingering(sqlite3.Connection):
        def commit(self):
            super().commit()
            # The owner hears of the commit only afterwards, so the next task arrives while this step still waits.
            store.get("run")

    step = agent(lambda: depths.append(depth()), transaction=lambda: sqlite3.connect(path, factory=Lingering))
    Workflow("w", for_each("items", step, concurrency=1), store=store).run({"items": list(range(250))}, run_id="run")
    assert (len(depths), len(set(depths))) == (250, 1)


def test_a_listener_that_blocks_is_not_entered_again_and_hears_events_in_order(store):
    heard, depths = [], set()

    def listener(event):
        if event.kind == "completed":
            depths.add(depth())
            eventually(lambda: store.get("run").history)
        heard.append((event.kind, event.path))

    steps = [agent(lambda: None, name=name) for name in "abc"]
    Workflow("w", *steps, store=store, listeners=[listener]).run(run_id="run")
    assert heard[1:-1] == [(kind, name) for name in "abc" for kind in ("started", "completed")]
    assert len(depths) == 1


def test_a_sync_store_stays_on_the_callers_thread_while_an_agent_records():
    class Watched(DictStore):
        def append(self, run_id, seq, entry):
            threads.append(threading.current_thread())
            return super().append(run_id, seq, entry)

    def record(ctx):
        threads.clear()
        for number in range(10):
            ctx.once(str(number), lambda: None)
        return len(threads), threads.count(threading.current_thread())

    threads = []
    appends, on_this_thread = Workflow("w", record, store=Watched()).run().output
    # The service thread takes a request that this one is slow to take, as it may be on a busy machine.
    assert appends == 10 and on_this_thread > 5


def test_a_worker_serves_workflows_with_and_without_listeners(store):
    heard = []
    workflows = [Workflow("heard", lambda: 1, listeners=[heard.append]), Workflow("unheard", lambda: 2)]
    runs = [Workflow(workflow.name, lambda: 0, store=store).start() for workflow in workflows]
    assert Worker(store, workflows).run_until_idle() == 2
    assert ([run.wait().output for run in runs], {event.workflow for event in heard}) == ([1, 2], {"heard"})


def test_a_listener_that_blocks_uses_none_of_the_next_steps_timeout(store, call):
    def listener(event):
        if (event.kind, event.path) == ("completed", "first"):
            # This timer begins after the next step's would have, and runs for longer.
            Workflow("timer", sleep(0.6), store=store).run()

    steps = agent(lambda: 1, name="first"), agent(lambda: 2, timeout=0.5)
    assert call(Workflow("w", *steps, store=store, listeners=[listener]).run).output == 2


def test_what_a_signal_handler_raises_while_a_step_commits_reaches_the_caller(store):
    def raise_after_the_reply(frame, event, function):
        if event == "c_return" and function.__name__ in ("finish", "reply"):
            raise TimeoutError

    def step():
        sys.setprofile(raise_after_the_reply)

    try:
        with pytest.raises(TimeoutError):
            Workflow("w", step, lambda: 2, store=store).run(run_id="run")
    finally:
        sys.setprofile(None)
    assert [(record.path, record.status) for record in store.get("run").history] == [("step", "completed")]


def test_a_store_that_calls_another_is_not_entered_twice():
    class Wrapper(MemoryStore):
        lock = threading.Lock()

        def append(self, run_id, seq, entry):
            assert self.lock.acquire(timeout=PATIENCE)
            try:
                return super().append(run_id, seq, entry)
            finally:
                self.lock.release()

    workflow = Workflow("w", lambda item: item, store=Wrapper())
    runs = [workflow.start({"item": number}) for number in range(20)]
    assert Worker(workflow.store, workflow).run_until_idle() == 20
    assert [run.wait().output for run in runs] == list(range(20))


class WithoutReaders(asyncio.SelectorEventLoop):
    """Like the default loop of Windows."""

    def add_reader(self, *_):
        raise NotImplementedError


def new_uvloop():
    import uvloop

    return uvloop.new_event_loop()


def with_task_factory():
    loop = asyncio.new_event_loop()
    loop.set_task_factory(getattr(asyncio, "eager_task_factory", lambda loop, work: asyncio.Task(work, loop=loop)))
    return loop


@pytest.fixture(params=[asyncio.new_event_loop, WithoutReaders, new_uvloop, with_task_factory])
def loop(request):
    loop = request.param()
    yield loop
    loop.close()


def test_every_kind_of_loop_runs_every_kind_of_agent(loop, store):
    async def main():
        runs = await asyncio.gather(*(programs.mixed(store).arun() for _ in range(10)))
        return [run.output for run in runs], len(asyncio.all_tasks())

    assert loop.run_until_complete(main()) == ([6] * 10, 1)


@pytest.mark.parametrize("when", ["run_started", "started", "completed"])
def test_a_failed_delivery_ends_its_own_run_and_no_other(loop, store, when):
    def listener(event):
        if event.kind == when:
            raise Stop

    async def wait():
        await has_stopped.wait()

    async def fail():
        try:
            await Workflow("w", lambda: 1, wait, store=store, listeners=[listener]).arun(run_id="failing")
        except Stop:
            has_stopped.set()
            return (await store.aget("failing")).status

    async def main():
        others = [Workflow("w", lambda: 1, wait, store=store).arun() for _ in range(20)]
        status, *runs = await asyncio.wait_for(asyncio.gather(fail(), *others), PATIENCE)
        return status, {run.status for run in runs}

    has_stopped = asyncio.Event()
    assert loop.run_until_complete(main()) == ("queued", {"completed"})


def test_a_failed_delivery_in_an_inner_run_is_its_agents_to_handle(store):
    def listener(event):
        raise Stop

    def outer():
        try:
            Workflow("inner", lambda: 1, store=store, listeners=[listener]).run()
        except Stop:
            return "handled"

    assert Workflow("outer", outer, store=store).run().output == "handled"


def test_a_listener_that_reads_a_cancelled_future_is_only_logged(store, call, caplog):
    def listener(event):
        raise asyncio.CancelledError

    assert call(Workflow("w", lambda: 1, store=store, listeners=[listener]).run).output == 1
    assert "listener failed, and the run goes on" in caplog.text


@pytest.mark.parametrize("how", ["factory", "patch"])
def test_a_library_that_traces_tasks_sees_those_of_agents(store, how, monkeypatch):
    made, create_task = [], asyncio.BaseEventLoop.create_task

    @functools.wraps(create_task)
    def traced(loop, work, **options):
        made.append(task := asyncio.Task(work, loop=loop, **options))
        return task

    async def install_late():
        if how == "factory":
            asyncio.get_running_loop().set_task_factory(traced)

    async def is_traced():
        return asyncio.current_task() in made

    if how == "patch":
        monkeypatch.setattr(asyncio.BaseEventLoop, "create_task", traced)
    assert asyncio.run(Workflow("w", install_late, is_traced, store=store).arun()).output is True


def test_a_loop_is_woken_without_a_call_from_another_thread(store):
    class Counting(asyncio.SelectorEventLoop):
        calls = 0

        def call_soon_threadsafe(self, *args, **options):
            self.calls += 1
            return super().call_soon_threadsafe(*args, **options)

    class CountingWithoutReaders(Counting, WithoutReaders):
        pass

    async def step():
        return 1

    def calls_on(loop):
        loop.run_until_complete(Workflow("w", step, store=store).arun())
        loop.close()
        return loop.calls

    assert calls_on(Counting()) == 0 < calls_on(CountingWithoutReaders())


def test_a_cancelled_wait_leaves_nothing_that_would_wake_a_closed_loop():
    async def give_up():
        waiter = loop_waiter()
        waiting = asyncio.ensure_future(waiter.wait(waiter.job()))
        await asyncio.sleep(0)
        wake_up = waiter._wake_up
        waiting.cancel()
        await asyncio.wait([waiting])
        return wake_up

    loop = WithoutReaders()
    assert loop.run_until_complete(give_up()).cancelled()
    loop.close()


@pytest.mark.skipif(sys.platform != "linux", reason="uses /proc")
def test_closing_a_loop_closes_its_descriptor(store):
    workflow, loops = Workflow("w", lambda: 1, store=store), []

    async def main():
        loops.append(asyncio.get_running_loop())
        await workflow.arun()

    asyncio.run(main())
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(30):
        asyncio.run(main())
    assert eventually(lambda: len(os.listdir("/proc/self/fd")) < before + 10)


def fail():
    raise ValueError("mine")


async def fail_later():
    await asyncio.sleep(0)
    fail()


def fail_with_context(ctx):
    fail()


async def fail_later_with_context(ctx):
    await fail_later()


def return_failing():
    return fail_later()


@pytest.mark.parametrize("where", [agent, lambda step: parallel(step, lambda: None)], ids=["alone", "concurrent"])
@pytest.mark.parametrize(
    ("function", "first"),
    [(each, each) for each in (fail, fail_later, fail_with_context, fail_later_with_context)]
    + [(return_failing, fail_later)],
)
def test_a_traceback_begins_at_the_users_code(store, call, where, function, first):
    with pytest.raises(RunFailed) as failed:
        call(Workflow("w", where(function), store=store).run)
    frames = traceback.extract_tb(failed.value.__cause__.__traceback__)
    assert (frames[0].name, {frame.filename for frame in frames}) == (first.__name__, {__file__})
    assert failed.value.run.error.traceback.splitlines()[1].endswith(f"in {first.__name__}")
