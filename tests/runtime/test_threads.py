"""The limit on threads for sync agents."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from perdure import InvalidArgument, LlmAgent, Worker, Workflow, agent, for_each, parallel, set_thread_limit
from support.processes import PATIENCE, eventually, in_child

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


def test_waiting_for_a_thread_uses_none_of_the_timeout(store):
    set_thread_limit(1)
    is_holding, may_end = threading.Event(), threading.Event()

    def hold():
        is_holding.set()
        may_end.wait(PATIENCE)

    async def outlast():
        await asyncio.Event().wait()

    async def main():
        holder = asyncio.ensure_future(Workflow("w", hold, store=store).arun())
        await asyncio.to_thread(is_holding.wait, PATIENCE)
        # The second step's timeout begins with the first's, and lets the thread go only when it has run out.
        timer = agent(outlast, timeout=0.6, on_error=release)
        run = await Workflow("w", parallel(agent(lambda: 1, output_key="n", timeout=0.5), timer), store=store).arun()
        await holder
        return run.scope["n"]

    async def release(error):
        may_end.set()

    assert asyncio.run(main()) == 1


def test_agents_that_hang_past_their_timeout_give_up_their_places(store, call):
    may_end = threading.Event()
    step, inputs = each(agent(lambda: may_end.wait(PATIENCE), timeout=0.05), 3 * LIMIT, on_failure="collect")
    run = call(Workflow("w", step, store=store).run, inputs)
    may_end.set()
    assert [failed.error.type for failed in run.output] == ["StepTimeout"] * 3 * LIMIT


def test_agents_that_were_waiting_for_a_thread_never_begin_after_a_cancellation(store):
    begun, may_end = [], threading.Event()

    def hold(item):
        begun.append(item)
        may_end.wait(PATIENCE)

    async def main():
        step, inputs = each(hold, 3 * LIMIT)
        task = asyncio.ensure_future(Workflow("w", step, store=store).arun(inputs))
        await asyncio.to_thread(eventually, lambda: len(begun) == LIMIT)
        task.cancel()
        await asyncio.wait([task])
        may_end.set()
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
