"""Workflows of every kind, whose code reports each execution to `ctx.deps` and may be killed there.

They are apart from the tests so that the many children need not import pytest.
"""

import os
import signal

from perdure import (
    PendingResponse,
    Retry,
    Workflow,
    agent,
    for_each,
    human,
    loop,
    parallel,
    sequence,
    sleep,
    switch,
    when,
)
from recovery.support import Tally, open_store
from support.processes import eventually, hear, say

INPUTS = {"text": "", "items": ["x", "y"]}
ANSWERS = {"ok": False, "ok[0]": False, "ok[1]": True, "size": 0, "colour": "", "extra": 7}


def step(name, key="text"):
    """Refines an input, so that a step which is lost, repeated or fed the original input changes the result."""

    def refine(ctx, text, item=""):
        ctx.deps(ctx)
        ctx.scope.append("trail", ctx.path)
        return f"{ctx.scope.get(key, text)}{name}{item}"

    return agent(refine, name=name, output_key=key)


def async_step(name, key="text"):
    async def refine(ctx, text, item=""):
        return step(name, key)(ctx, text, item)

    return agent(refine, name=name, output_key=key)


def decision(decide):
    def predicate(ctx, text):
        ctx.deps(ctx, f"?{text}")
        return decide(text)

    return predicate


def with_checkpoints(ctx, text):
    def effect(name):
        ctx.deps(ctx, f":{name}")
        return name

    ctx.scope.append("trail", "entered")
    result = text + ctx.once("charge", effect, "charge") + ctx.once("mail", effect, "mail")
    ctx.deps(ctx)
    return result


def asking(ctx):
    ctx.once("quote", ctx.deps, ctx, ":quote")
    size = ctx.ask("size", "Which size?", int)
    ctx.once("reserve", ctx.deps, ctx, ":reserve")
    colour = ctx.ask("colour", "Which colour?", str)
    ctx.deps(ctx)
    return size, colour


def deferring(ctx):
    ctx.deps(ctx)
    ctx.scope.append("trail", "deferred")
    return PendingResponse("extra", prompt="How many more?", answer_type=int)


def flaky(ctx):
    ctx.deps(ctx, f"#{ctx.attempt}")
    ctx.scope.append("trail", ctx.attempt)
    if ctx.attempt < 3:
        raise ConnectionError(f"attempt {ctx.attempt}")
    return "third time"


def substitute(error, ctx):
    ctx.deps(ctx, ":on_error")
    return "substitute"


def is_approved(ctx, ok):
    ctx.deps(ctx, f"?{ok}")
    return ok


def gate(key="ok"):
    return human(key, prompt="Is this fine?", answer_type=bool)


# One thing at a time is in flight. Each predicate would decide otherwise if it were asked again after its branch.
SERIAL = {
    "sequence": lambda: [step("a"), sequence(async_step("b"), step("c"))],
    "loop": lambda: [loop(step("a"), until=decision(lambda text: text == "aa")), step("z")],
    "loop-check-step": lambda: [
        loop(step("a"), step("b"), until=decision(lambda text: text == "aba"), check="step"),
        step("z"),
    ],
    "loop-counted": lambda: [loop(step("a"), max_iterations=3)],
    "when": lambda: [when(decision(lambda text: not text), step("a"), step("b"), otherwise=step("never"))],
    "otherwise": lambda: [when(decision(bool), step("never"), otherwise=[step("a"), step("b")])],
    "switch": lambda: [switch(decision(len), {0: [step("a"), step("b")], 1: step("never")})],
    "for_each": lambda: [for_each("items", sequence(step("a"), step("b")), output_key="all", concurrency=1)],
    "nested": lambda: [Workflow("inner", step("a"), Workflow("innermost", step("a"))), step("a")],
    "once": lambda: [agent(with_checkpoints, output_key="text")],
    "ask": lambda: [agent(asking, output_key="order"), step("z")],
    "returned-question": lambda: [agent(deferring, output_key="more"), step("z")],
    "retry": lambda: [agent(flaky, output_key="text", retry=Retry(attempts=3, backoff=0.01))],
    "on_error": lambda: [
        agent(flaky, output_key="text", retry=Retry(attempts=2, backoff=0), on_error=substitute),
        step("z"),
    ],
    "sleep": lambda: [step("a"), sleep(0.01), step("z")],
    "gate-last-in-sequence": lambda: [sequence(step("a"), gate()), step("z")],
    "gate-last-in-workflow": lambda: [step("a"), gate()],
    "gate-in-loop": lambda: [loop(step("a"), gate(), until=is_approved), step("z")],
}

CONCURRENT = {
    "parallel": lambda: [
        parallel(sequence(step("a", "left"), step("b", "left")), async_step("c", "right")),
        step("z"),
    ],
    "for_each-concurrent": lambda: [for_each("items", sequence(step("a"), async_step("b")), output_key="all")],
    "deep": lambda: [
        loop(
            Workflow(
                "inner",
                parallel(
                    for_each(
                        "items", when(decision(lambda _: True), loop(step("a"), max_iterations=1)), output_key="all"
                    ),
                    switch(decision(len), {0: step("b")}, default=sequence(step("c"), gate("fine"))),
                ),
            ),
            max_iterations=2,
        )
    ],
}
ANSWERS["inner/fine[1]"] = True

FLOWS = {
    **SERIAL,
    **CONCURRENT,
    "two-gates": lambda: [
        parallel(
            sequence(step("a", "left"), gate("legal"), step("b", "left")),
            sequence(step("c", "right"), gate("finance"), step("d", "right")),
        ),
        step("z"),
    ],
    "two-branches": lambda: [
        parallel(sequence(step("a", "left"), step("b", "left")), step("c", "right"), step("d", "other")),
        step("z"),
    ],
    "map": lambda: [for_each("items", step("a"), output_key="all", concurrency=3), step("z")],
}


def build(name, store, tally, then=lambda place: None):
    def visit(ctx, detail=""):
        tally.add(ctx.path + detail, ctx.idempotency_key)
        then(ctx.path + detail)

    return Workflow(name, *FLOWS[name](), store=store, deps=visit)


def drive(workflow, tally, inputs=INPUTS, run_id="run"):
    """Runs to the end, answering every question."""
    while (run := workflow.run(inputs, run_id=run_id)).status == "waiting":
        for question in run.pending:
            tally.add(f"answer {question.id}")
            question.complete(ANSWERS[question.id.rpartition(":")[2]])
    return run


def die_at_first_new_place(name, url, tally):
    tally = Tally(tally)
    known = tally.counts()

    def die_if_new(place):
        if place not in known:
            os.kill(os.getpid(), signal.SIGKILL)

    drive(build(name, open_store(url), tally, die_if_new), tally)


def hang_at(name, url, tally, places, inputs=INPUTS):
    """Stays in each of `places` until it is killed; so too if the run comes to wait."""

    def hang(place):
        if place in places:
            say(place)
            eventually(lambda: False)

    say(build(name, open_store(url), Tally(tally), hang).run(inputs, run_id="run").status)
    hear()


def answer(url, question, value):
    open_store(url).complete("run", question, value)
    say("answered")
