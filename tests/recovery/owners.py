"""Processes that contend for one run."""

import ctypes

from perdure import PerdureError, Workflow, agent, human
from recovery.support import Tally, open_store
from support.processes import hear, say


def build(store, tally, who, inside=lambda: None, *, gated=False):
    """Each step writes the name of the owner that ran it."""

    def step(name):
        def work(ctx):
            tally.add(f"{name} by {who}", ctx.idempotency_key)
            if name == "middle":
                inside()
            return who

        return agent(work, name=name, output_key=name)

    gates = [human("choice", prompt="Which?", answer_type=str)] if gated else []
    return Workflow("contended", step("first"), *gates, step("middle"), step("last"), store=store)


def report(action):
    try:
        action()
    except PerdureError as error:
        say(type(error).__name__)
    else:
        say("done")


def pause():
    say("inside")
    hear()


def pause_with_the_gil():
    say("inside")
    # Unlike CDLL, PyDLL keeps the GIL for the whole call.
    ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(16), 16)


def own(url, tally, who="old", lease=3600, holds_gil=False):
    workflow = build(open_store(url, lease), Tally(tally), who, pause_with_the_gil if holds_gil else pause)
    report(lambda: workflow.run(run_id="run"))


def connected(url):
    store = open_store(url)
    store.get("run")
    say("ready")
    hear()
    return store


def resume_on_cue(url, tally, who, gated):
    workflow = build(connected(url), Tally(tally), who, pause, gated=gated)
    report(lambda: workflow.resume("run"))


def answer_on_cue(url, value):
    store = connected(url)
    report(lambda: store.complete("run", "choice", value, by=value))


def create_on_cue(url, tally, who):
    say("ready")
    hear()
    report(lambda: build(open_store(url), Tally(tally), who).run(run_id=who))
