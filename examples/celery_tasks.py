"""Celery tasks that charge an order, wait, and ship it. Each happens once, however often a task is delivered.

    pip install "celery[redis]" "psycopg[binary]"
    export DATABASE_URL=postgresql://localhost/shop BROKER_URL=redis://localhost
    celery --app celery_tasks worker
    celery --app celery_tasks call celery_tasks.fulfil --args '["A-1", 1999]'

There is no Perdure `Worker` here, so call `resume.delay(run_id)` after answering a question or mending a failure.
"""

import os
from datetime import datetime, timedelta, timezone
from functools import partial

import psycopg
from celery import Celery

from perdure import Context, Run, RunBusy, SqlStore, StoreError, Workflow, agent, sleep

app = Celery("celery_tasks", broker=os.environ["BROKER_URL"])
app.conf.task_acks_late = True
app.conf.task_reject_on_worker_lost = True  # Without this, Celery drops the task of a pool process that was killed.

connect = partial(psycopg.connect, os.environ["DATABASE_URL"])
store = SqlStore(os.environ["DATABASE_URL"])  # Safe before the fork: each process opens its own connections.

with connect() as db:  # Stands in for your migrations.
    db.execute("create table if not exists charges (order_id text not null, cents integer not null)")
    db.execute("create table if not exists shipments (order_id text not null)")


@agent(transaction=connect)  # The row and the checkpoint commit together.
def charge(order_id: str, cents: int, ctx: Context) -> None:
    ctx.tx.execute("insert into charges values (%s, %s)", (order_id, cents))


@agent(transaction=connect)
def ship(order_id: str, ctx: Context) -> None:
    ctx.tx.execute("insert into shipments values (%s)", (order_id,))


HOLD_SECONDS = float(os.environ.get("HOLD_SECONDS", 60))
orders = Workflow("orders", charge, sleep(HOLD_SECONDS), ship, store=store)

# RunBusy means that another delivery holds the run. Its process may yet die, so try again rather than give up.
RETRY = {"autoretry_for": (RunBusy, StoreError), "max_retries": None, "retry_backoff": True, "retry_backoff_max": 30}


@app.task(**RETRY)
def fulfil(order_id: str, cents: int) -> str:
    # The id comes from the order, so a second delivery goes on with the same run.
    return follow_up(orders.run({"order_id": order_id, "cents": cents}, run_id=f"order-{order_id}"))


@app.task(**RETRY)
def resume(run_id: str) -> str:
    return follow_up(orders.resume(run_id))


def follow_up(run: Run) -> str:
    """Enqueues the run's next turn. Should the process die first, the unacknowledged task comes here again."""
    if run.wake_at:
        # Redis redelivers what stays unacknowledged for an hour, so wait in shorter hops. Resuming early is harmless.
        latest = datetime.now(timezone.utc) + timedelta(minutes=30)
        resume.apply_async((run.id,), eta=min(run.wake_at, latest))
    return run.status.value
