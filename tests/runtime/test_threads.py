"""The limit on threads for sync agents."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from perdure import InvalidArgument, LlmAgent, Worker, Workflow, agent, for_each, parallel, set_thread_limit, when
from perdure._bridge import loop_waiter
from perdure._models.functions import call_without_blocking
from support.processes import PATIENCE, eventually, in_child
from support.stores import DictStore
from support.waiting import Latch

LIMIT = 3


@pytest.fixture(autouse=True)
def small_limit():
    set_thread_limit(LIMIT)
    yield
    set_thread_limit(256)


class Crowd:
    """Counts the calls that run at once. They go on in groups of `size`, so fewer at once would hang."""

    def __init__(self, size):
        self.group, self.lock = threading.Barrier(size), threading.Lock()
        self.inside = self.most = 0

    def meet(self):
        with self.lock:
            self.inside += 1
            self.most = max(self.most, self.inside)
        self.group.wait(PATIENCE)
        with self.lock:
            self.inside -= 1
        return "met"


def each(step, count, **options):
    return for_each("items", step, concurrency=count, output_key="all", **options), {"items": list(range(count))}


def test_the_items_of_a_run_share_the_limit(store, call):
    crowd = Crowd(LIMIT)
    step, inputs = each(crowd.meet, 10 * LIMIT)
    assert call(Workflow("w", step, store=store).run, inputs).output == ["met"] * 10 * LIMIT
    assert crowd.most == LIMIT


@pytest.mark.parametrize("as_step", [agent, lambda meet: LlmAgent("a", lambda messages: meet(), "go")])
def test_the_runs_of_a_loop_share_the_limit(store, as_step):
    crowd = Crowd(LIMIT)
    workflow = Workflow("w", as_step(crowd.meet), store=store)

    async def main():
        return await asyncio.gather(*(workflow.arun() for _ in range(10 * LIMIT)))

    assert {run.output for run in asyncio.run(main())} == {"met"}
    assert crowd.most == LIMIT


def test_a_worker_gets_the_threads_that_its_concurrency_asks_for(store):
    crowd = Crowd(2 * LIMIT)
    workflow = Workflow("w", crowd.meet, store=store)
    runs = [workflow.start() for _ in range(2 * LIMIT)]
    Worker(store, workflow, concurrency=2 * LIMIT).run_until_idle()
    assert {run.wait().output for run in runs} == {"met"}


def on_own_thread(inner, loop):
    with ThreadPoolExecutor() as pool:
        return pool.submit(inner.run).result(PATIENCE)


@pytest.mark.parametrize(
    "drive",
    [
        lambda inner, loop: inner.run(),
        lambda inner, loop: asyncio.run(inner.arun()),
        lambda inner, loop: asyncio.run_coroutine_threadsafe(inner.arun(), loop).result(PATIENCE),
        lambda inner, loop: list(inner.stream())[-1].data,
        on_own_thread,
    ],
    ids=["run", "own-loop", "callers-loop", "stream", "own-thread"],
)
def test_agents_that_hold_every_thread_can_run_workflows_of_their_own(store, drive):
    crowd = Crowd(LIMIT)

    def around(inner, then=lambda: None):
        def run_inner():
            then()
            return drive(inner, loops[0]).output

        return Workflow("w", parallel(run_inner, lambda: None), agent(lambda: "done", name="end"), store=store)

    async def main():
        loops.append(asyncio.get_running_loop())
        outer = around(around(Workflow("w", agent(lambda: 1, timeout=PATIENCE), store=store)), crowd.meet)
        return await asyncio.wait_for(asyncio.gather(*(outer.arun() for _ in range(2 * LIMIT))), PATIENCE)

    loops = []
    assert {run.output for run in asyncio.run(main())} == {"done"}


@pytest.mark.parametrize("is_nested", [False, True])
def test_agents_that_hold_every_thread_can_wait_for_runs_of_their_own_worker(store, is_nested):
    child, crowd = Workflow("child", lambda item: item + 1, store=store), Crowd(LIMIT)

    def delegate(item):
        crowd.meet()
        if is_nested:
            inner = Workflow("inner", agent(lambda: wait_for_child(item), timeout=PATIENCE), store=store)
            return inner.run().output
        return wait_for_child(item)

    def wait_for_child(item):
        return child.start({"item": item}).wait(PATIENCE).output

    step, inputs = each(delegate, LIMIT)
    parent = Workflow("parent", step, store=store)
    with Worker(store, [parent, child], concurrency=2):
        assert parent.start(inputs).wait(PATIENCE).output == [1, 2, 3]


def test_a_timeout_runs_again_once_the_step_has_stopped_waiting_for_a_thread(store):
    set_thread_limit(1)
    may_end = threading.Event()

    async def give_up_and_hang():
        calls = [asyncio.ensure_future(call_without_blocking(loop_waiter(), partial(may_end.wait))) for _ in range(3)]
        await asyncio.sleep(0)
        for queued in calls[1:]:
            queued.cancel()
        await asyncio.Event().wait()

    step = agent(give_up_and_hang, timeout=0.2, on_error=lambda error: type(error).__name__)
    run = asyncio.run(asyncio.wait_for(Workflow("w", step, store=store).arun(), PATIENCE))
    may_end.set()
    assert run.output == "StepTimeout"


def test_a_wide_run_holds_up_neither_predicates_nor_the_next_turn_of_another_run(store):
    set_thread_limit(1)
    order, may_go_on, has_chosen = [], Latch(), threading.Event()

    def hold():
        order.append("wide")
        may_go_on.hold()

    async def main():
        limit, (step, inputs) = loop_waiter().thread_limit(), each(hold, 10)
        wide = asyncio.ensure_future(Workflow("wide", step, store=store).arun(inputs))
        await asyncio.to_thread(eventually, lambda: order)
        other = Workflow("other", when(lambda: has_chosen.set() or True, lambda: order.append("other")), store=store)
        running = asyncio.ensure_future(other.arun())
        await asyncio.to_thread(eventually, lambda: has_chosen.is_set() and len(limit._queues) == 2)
        may_go_on.release()
        await asyncio.gather(wide, running)

    asyncio.run(main())
    assert order.index("other") == 2


def test_raising_the_limit_starts_the_agents_that_are_waiting(store):
    crowd = Crowd(2 * LIMIT)
    step, inputs = each(crowd.meet, 2 * LIMIT)
    workflow = Workflow("w", step, store=store)
    with Worker(store, workflow, concurrency=1):
        run = workflow.start(inputs)
        eventually(lambda: crowd.inside == LIMIT)
        set_thread_limit(2 * LIMIT)
        assert run.wait(PATIENCE).output == ["met"] * 2 * LIMIT


def test_the_limit_does_not_hold_up_a_custom_store():
    set_thread_limit(1)
    crowd = Crowd(2)

    class Meeting(DictStore):
        def run_ids(self):
            return [] * len(crowd.meet())

    async def main(store):
        return await asyncio.gather(store.aruns(), store.aruns())

    assert asyncio.run(main(Meeting())) == [[], []]


def test_waiting_for_a_thread_uses_none_of_the_timeout(store):
    set_thread_limit(1)
    is_holding, may_end = threading.Event(), Latch()

    def hold():
        is_holding.set()
        may_end.hold()

    async def outlast():
        await asyncio.Event().wait()

    async def main():
        holder = asyncio.ensure_future(Workflow("w", hold, store=store).arun())
        assert await asyncio.to_thread(is_holding.wait, PATIENCE)
        # The second step's timeout begins with the first's, and lets the thread go only when it has run out.
        timer = agent(outlast, timeout=0.6, on_error=release)
        run = await Workflow("w", parallel(agent(lambda: 1, output_key="n", timeout=0.5), timer), store=store).arun()
        await holder
        return run.scope["n"]

    async def release(error):
        may_end.release()

    assert asyncio.run(main()) == 1


def test_agents_that_hang_past_their_timeout_give_up_their_places(store, call):
    may_end = Latch()
    step, inputs = each(agent(lambda: may_end.hold(), timeout=0.05), 3 * LIMIT, on_failure="collect")
    run = call(Workflow("w", step, store=store).run, inputs)
    may_end.release()
    assert [failed.error.type for failed in run.output] == ["StepTimeout"] * 3 * LIMIT


def test_agents_that_were_waiting_for_a_thread_never_begin_after_a_cancellation(store):
    begun, may_end = [], Latch()

    def hold(item):
        begun.append(item)
        may_end.hold()

    async def main():
        step, inputs = each(hold, 3 * LIMIT)
        task = asyncio.ensure_future(Workflow("w", step, store=store).arun(inputs))
        await asyncio.to_thread(eventually, lambda: len(begun) == LIMIT)
        task.cancel()
        await asyncio.wait([task])
        may_end.release()
        # This run is behind anything that is still in the queue.
        crowd = Crowd(LIMIT)
        step, inputs = each(crowd.meet, LIMIT)
        await Workflow("w", step, store=store).arun(inputs)

    asyncio.run(main())
    assert sorted(begun) == list(range(LIMIT))


def test_the_first_limit_holds_and_is_reported_once():
    script = """
        import logging, threading
        from perdure import Workflow, for_each
        from support.processes import say

        logging.getLogger("perdure").addHandler(handler := logging.Handler())
        warnings, group, threads = [], threading.Barrier(256), set()
        handler.emit = lambda record: warnings.append(record.getMessage())

        def meet():
            threads.add(threading.current_thread())
            group.wait(30)

        Workflow("w", for_each("items", meet, concurrency=1024)).run({"items": list(range(1024))})
        say([len(threads), warnings])
    """
    threads, (warning,) = in_child(script)
    assert 256 <= threads <= 512
    assert "256" in warning and "set_thread_limit" in warning


@pytest.mark.parametrize("limit", [0, -1, 2.5, "8", None, True])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(InvalidArgument, match="threads must be a whole number"):
        set_thread_limit(limit)
