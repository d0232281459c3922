"""Messages from Rust: none is delivered inside another of its job, and one that fails ends only that job."""

import asyncio
import inspect
import os
import sqlite3
import sys
import threading
import traceback

import pytest

from perdure import MemoryStore, RunFailed, SqlStore, Worker, Workflow, agent, for_each, parallel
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
    threads = set()

    class Watched(DictStore):
        def append(self, run_id, seq, entry):
            threads.add(threading.current_thread())
            return super().append(run_id, seq, entry)

    def record(ctx):
        return [ctx.once(str(number), lambda number=number: number) for number in range(3)]

    assert Workflow("w", record, store=Watched()).run().output == [0, 1, 2]
    assert threading.current_thread() in threads and len(threads) <= 2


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


def test_a_task_factory_makes_the_agents_tasks(store):
    made = []

    def factory(loop, work, **options):
        made.append(task := asyncio.Task(work, loop=loop, **options))
        return task

    async def is_from_factory():
        return asyncio.current_task() in made

    async def main():
        asyncio.get_running_loop().set_task_factory(factory)
        return (await Workflow("w", is_from_factory, store=store).arun()).output

    assert asyncio.run(main()) is True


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
