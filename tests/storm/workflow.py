"""The workflow that the storm runs. Every agent notes its entry, and every transaction leaves one row of effects."""

import asyncio
import json
import random
import time
import zlib
from functools import partial

from perdure import (
    ChatReply,
    Context,
    LlmAgent,
    Retry,
    ToolCall,
    Workflow,
    agent,
    for_each,
    human,
    loop,
    parallel,
    sequence,
    sleep,
    tool,
    wait_for,
    when,
)
from storm.connections import PREFIX, connect, execute, insert

ITEMS, TICKS, PAYMENTS = 3, 3, 2
# How often a completed run has done each transactional step.
TRANSACTIONS = {"reserve": 1, "pack": ITEMS, "use_answer": ITEMS, "use_event": TICKS, "pay": PAYMENTS, "finish": 1}
# Nobody answers this question, so its timeout has to wake the run.
IGNORED = "ignored"


class PlannedFailure(Exception):
    pass


def is_doomed(number):
    return number % 7 == 3


def document(number):
    return random.Random(number).randbytes(2_000_000 if number % 24 == 1 else 100)


def enter(ctx, *, undo=False):
    ctx.deps.add("entry", run=ctx.run_id, path=ctx.path, undo=undo, attempt=ctx.attempt, key=ctx.idempotency_key)


def effect(ctx, kind, value=""):
    enter(ctx, undo=kind == "undo")
    insert(ctx.tx, "effects", ctx.run_id, ctx.path, kind, str(value))


def add_to_total(ctx, amount):
    """A run's branches share this row. The pause lets faults strike while its lock is held."""
    execute(ctx.tx, f"update {PREFIX}totals set total = total + ? where run = ?", amount, ctx.run_id)
    time.sleep(0.003)


def do(ctx):
    effect(ctx, "do", ctx.path)
    add_to_total(ctx, 1)
    return ctx.path


def undo(result, ctx):
    effect(ctx, "undo", result)
    add_to_total(ctx, -1)


def reserve(ctx):
    insert(ctx.tx, "totals", ctx.run_id, 0)
    return do(ctx)


def pack(ctx):
    return do(ctx)


def pay(installment: int, ctx: Context) -> str:
    return do(ctx)


def use_answer(answer, ctx):
    effect(ctx, "answer", answer)


def use_event(tick, ctx):
    effect(ctx, "event", tick)
    ctx.scope.append("ticks", tick)


def finish(written, ctx):
    effect(ctx, "finish", zlib.crc32(written))


@agent(retry=Retry(attempts=2, backoff=0.01))
async def flaky(number, ctx):
    enter(ctx)
    await asyncio.sleep(random.uniform(0, 0.05))
    if ctx.attempt == 1:
        raise PlannedFailure
    # This result makes a snapshot due, so that half of the runs go on from one.
    return random.Random(ctx.path).randbytes(70_000) if number % 2 else None


@agent
def draw_and_ask(ctx):
    enter(ctx)
    drawn = ctx.once("draw", random.getrandbits, 40)
    ctx.deps.add("drawn", run=ctx.run_id, value=drawn)
    return ctx.ask("extra", f"Add to {drawn}?", int)


@agent(output_key="written")
def write(number, ctx):
    enter(ctx)
    return document(number)


@agent
def fail(ctx):
    enter(ctx)
    raise PlannedFailure


def model(messages, tools):
    paid = sum(message["role"] == "tool" for message in messages)
    call = ToolCall(f"call-{paid}", "pay", json.dumps({"installment": paid}))
    return ChatReply("", tool_calls=(call,)) if paid < PAYMENTS else "Paid."


def build(store, url, notes):
    """No transactional step has `retry=`, because Perdure itself must repeat one whose connection has failed."""
    opens = partial(connect, url)
    transactional = partial(agent, transaction=opens)
    payment = tool(pay, transaction=opens, compensate=undo, approval=lambda arguments: arguments["installment"] == 1)
    item = sequence(
        transactional(pack, compensate=undo),
        human("answer", prompt="How many?", answer_type=int),
        transactional(use_answer),
    )
    tick = [flaky, wait_for("tick", output_key="tick"), transactional(use_event)]
    return Workflow(
        "storm",
        transactional(reserve, compensate=undo),
        parallel(
            for_each("items", item, output_key="packed", concurrency=2),
            loop(*tick, until=lambda ticks: len(ticks) == TICKS),
            sequence(sleep(0.05), draw_and_ask, LlmAgent("clerk", model, "Pay {number}.", tools=[payment])),
        ),
        human(IGNORED, prompt="Any objection?", timeout=0.1, default=None),
        write,
        when(is_doomed, fail),
        transactional(finish),
        store=store,
        deps=notes,
        compensate_on_failure=True,
    )
