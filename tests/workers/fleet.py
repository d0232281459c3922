"""Workers in processes of their own, and the workflows that they run."""

import os
import signal
import time

from perdure import SqlStore, Worker, Workflow, agent, for_each, parallel, sleep
from support.databases import connect
from support.processes import hear, say


def sales(url, lease=3600, inside=lambda ctx: None):
    """Each run writes four rows. The table has no key, so a repeated write would show."""

    def sell(ctx):
        ctx.tx.cursor().execute(f"insert into sales values ('{ctx.run_id}', '{ctx.path}', {os.getpid()})")
        inside(ctx)

    def seller(name):
        return agent(sell, name=name, transaction=lambda: connect(url))

    middle = parallel(for_each("items", seller("item")), agent(lambda ctx: inside(ctx), name="plain"))
    return Workflow("sales", seller("first"), middle, sleep(0.01), seller("last"), store=SqlStore(url, lease=lease))


def work(workflow, **options):
    say("ready")
    Worker(workflow.store, [workflow], **options).run()
    say("stopped")


def busy_worker(url):
    """Says each time that it is inside a step, for the parent to aim at."""

    def inside(ctx):
        say("step")
        time.sleep(0.002)

    work(sales(url, inside=inside), concurrency=4)


def pausing_worker(url, lease, step):
    def inside(ctx):
        if ctx.path == step:
            say("inside")
            hear()

    work(sales(url, lease, inside))


def poisonous(url):
    def work(ctx, kills):
        if kills:
            os.kill(os.getpid(), signal.SIGKILL)
        # Long enough to die with the other.
        time.sleep(0.5)

    return Workflow("poisonous", work, store=SqlStore(url, lease=3600))


def poisoned_worker(url):
    workflow = poisonous(url)
    Worker(workflow.store, [workflow]).run_until_idle()
