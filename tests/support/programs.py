"""Programs that exit, fork, are interrupted or could deadlock, and so need a process of their own."""

import asyncio
import multiprocessing
import os
import sys
import threading
import time
from contextlib import suppress

from perdure import MemoryStore, SqlStore, Workflow, agent, parallel, sleep
from support.processes import PATIENCE, hear, say
from support.stores import AsyncDictStore, DictStore


def make_store(kind):
    stores = {"memory": MemoryStore, "custom": DictStore, "custom-async": AsyncDictStore}
    return stores[kind]() if kind in stores else SqlStore(kind)


def mixed(store):
    """Uses the caller's thread, the pool and a loop. Its output is 6."""

    async def two(one):
        await asyncio.sleep(0)
        return one + 1

    return Workflow(
        "mixed",
        agent(lambda: 1, name="one", output_key="one"),
        parallel(agent(two, output_key="two"), agent(lambda one: one + 2, name="three", output_key="three")),
        agent(lambda one, two, three: one + two + three, name="total"),
        store=store,
    )


def exit_after(what, kind, pinned):
    if pinned:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    store, started = make_store(kind), threading.Semaphore(0)
    workflow = mixed(store)

    def hang():
        started.release()
        threading.Event().wait()

    async def hang_async():
        started.release()
        await asyncio.Event().wait()

    def busy(run):
        run()
        started.release()
        # Threads and executors refuse work once the interpreter exits.
        with suppress(RuntimeError):
            while True:
                run()

    stuck = Workflow("stuck", parallel(hang, hang_async), store=store)

    async def abandon():
        tasks = [asyncio.create_task(flow.arun()) for flow in (stuck, workflow, workflow)]
        for _ in range(2):
            await asyncio.to_thread(started.acquire)
        return tasks

    def in_daemons(*targets):
        for target in targets:
            threading.Thread(target=target, daemon=True).start()
        for _ in range(2 * len(targets)):
            started.acquire()

    if what == "work-in-flight":
        asyncio.run(abandon())
    elif what == "daemons-waiting":
        in_daemons(stuck.run, lambda: asyncio.run(stuck.arun()))
    elif what == "daemons-working":
        started.release(2)
        in_daemons(lambda: busy(workflow.run), lambda: busy(lambda: asyncio.run(workflow.arun())))
    say(asyncio.run(workflow.arun()).output)


def use_and_fork(kind):
    workflow = mixed(make_store(kind))

    def use():
        return [workflow.run().output, asyncio.run(workflow.arun()).output]

    def forked():
        context = multiprocessing.get_context("fork")
        results = context.SimpleQueue()
        process = context.Process(target=lambda: results.put(use()))
        process.start()
        process.join()
        return results.get() if process.exitcode == 0 else process.exitcode

    before, in_child = use(), forked()
    in_agents_child = Workflow("forking", forked, store=workflow.store).run().output
    say([before, in_child, in_agents_child, use(), len(workflow.store.runs("completed"))])


def interruptible(where, url, hangs):
    def first():
        if hangs:
            say("first")
        return 1

    def blocked():
        if hangs:
            say("inside")
            # In slices, since a signal that comes just before a sleep does not end it.
            while True:
                time.sleep(0.01)
        return 2

    async def suspended():
        if hangs:
            try:
                say("inside")
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0)
                say("cleaned up")
        return 2

    middle = {
        "sync": agent(blocked),
        "threaded": agent(blocked, timeout=10 * PATIENCE),
        "async": agent(suspended),
        "sleep": sleep(2),
    }[where]
    return Workflow("interruptible", first, middle, agent(lambda: "end", name="last"), store=SqlStore(url, lease=3600))


def await_ctrl_c(where, url, is_async):
    workflow = interruptible(where, url, hangs=True)
    try:
        asyncio.run(workflow.arun(run_id="run")) if is_async else workflow.run(run_id="run")
    except KeyboardInterrupt:
        say("interrupted")
    # Still alive, so only a release lets another process have the run.
    hear()
    say(mixed(workflow.store).run().output)


def nest(kinds, kind, is_async):
    """Each level's agent makes a blocking run of the next level."""
    store = make_store(kind)

    def level(kinds):
        if not kinds:
            return mixed(store)
        inner = level(kinds[1:])

        def plain():
            return store.get(inner.run().id).output + 1

        async def coroutine():
            return plain()

        steps = {"sync": plain, "threaded": agent(plain, timeout=10 * PATIENCE), "async": coroutine}
        return Workflow(f"level{len(kinds)}", steps[kinds[0]], store=store)

    outer = level(kinds)
    return (asyncio.run(outer.arun()) if is_async else outer.run()).output


def nest_in_every_way(kind):
    kinds = ["sync", "threaded", "async"]
    cases = [([outer, inner], is_async) for outer in kinds for inner in kinds for is_async in (False, True)]
    say([nest(levels, kind, is_async) for levels, is_async in cases])


def exit_in_agents(url):
    """Says how each `sys.exit` came out, and what resuming then gave."""
    exits, store = [], SqlStore(url, lease=3600)

    def leave():
        return sys.exit(exits.pop()) if exits else "stayed"

    async def leave_async():
        return leave()

    async def leave_in_subtask():
        return await asyncio.create_task(leave_async())

    bodies = {
        "sync": leave,
        "threaded": leave,
        "async": leave_async,
        "subtask": leave_in_subtask,
        "awaitable": lambda: leave_async(),
    }
    outcomes = {}
    for name, body in bodies.items():
        timeout = 10 * PATIENCE if name == "threaded" else None
        step = agent(body, name=name, timeout=timeout, on_error=lambda error: "swallowed")
        workflow = Workflow(name, step, store=store)
        for run_id in (name, f"{name} under arun"):
            exits.append(3)
            try:
                workflow.run(run_id=run_id) if run_id == name else asyncio.run(workflow.arun(run_id=run_id))
            except SystemExit as leaving:
                outcomes[run_id] = [leaving.code, workflow.resume(run_id).output]
    say(outcomes)
