"""One workflow with every kind of step, left at each point of its life."""

from contextlib import suppress

from perdure import (
    Retry,
    RunFailed,
    Workflow,
    agent,
    for_each,
    human,
    loop,
    parallel,
    sleep,
    switch,
    wait_for,
    when,
)
from perdure.testing import Clock
from upgrade.scenario import Scenario

EFFECTS = ["reserve", "hold", "draft[0]", "draft[1]", "price[0]", "price[1]", "price[2]", "inner/chosen", "ship"]
DAY = 86400


class Order(Scenario):
    inputs = {"items": [1, 0, 4], "note": "to be deleted"}
    options = {"version": "1"}
    output = {"log": [0, 1], "prices": [4.0, "ZeroDivisionError", 1.0], "ok": True, "paid": 5}

    def steps(self):
        def undo(result, ctx):
            self.did(f"undo {result}", key=ctx.idempotency_key)

        def draft(ctx):
            self.did(ctx.path, key=ctx.idempotency_key)
            ctx.scope.append("log", ctx.iteration)
            ctx.scope.pop("note", None)

        def price(item, ctx):
            return self.did(ctx.path, 4, key=ctx.idempotency_key) / item

        def ship(log, prices, ok, paid, ctx):
            self.did("ship", key=ctx.idempotency_key)
            prices = [price if isinstance(price, float) else price.error.type for price in prices]
            return {"log": log, "prices": prices, "ok": ok, "paid": paid}

        return [
            self.step("reserve", compensate=undo),
            self.step("hold", compensate=undo),
            agent(lambda absent: None, name="skipped", optional=True),
            loop(draft, until=lambda log: len(log) == 2),
            for_each("items", price, output_key="prices", concurrency=1, on_failure="collect"),
            when(lambda: True, switch(lambda: 1, {1: Workflow("inner", self.step("chosen"))})),
            parallel(
                human("ok", prompt="Ship {items}?", answer_type=bool, show="prices", timeout=30 * DAY),
                wait_for("paid", output_key="paid"),
            ),
            sleep(DAY),
            ship,
        ]

    def pay(self):
        self.store.send(self.id, "paid", 5, key="payment")

    def approve(self):
        self.run()
        self.pay()
        self.store.complete(self.id, "ok", True, by="before")

    def ship(self):
        self.approve()
        self.run()
        with Clock() as clock:
            clock.advance(DAY + 1)
            self.run()


class Unpaid(Order):
    def after_upgrade(self):
        self.pay()


class Queued(Unpaid):
    status, later_answers, left = "queued", {"ok": True}, EFFECTS

    def write(self):
        self.workflow.start(self.inputs, run_id=self.id, labels=self.labels)


class KilledInALoop(Unpaid):
    status, killed_at, later_answers, left = "running", "draft[1]", {"ok": True}, EFFECTS[3:]


class KilledInForEach(Unpaid):
    status, killed_at, later_answers, left = "running", "price[2]", {"ok": True}, EFFECTS[6:]


class AtAGate(Unpaid):
    status, open_answers, left = "waiting", {"ok": True}, ["ship"]


class Approved(Order):
    status, left = "waiting", ["ship"]
    write = Order.approve


class Sleeping(Order):
    status, left = "waiting", ["ship"]

    def write(self):
        self.approve()
        self.run()


class Completed(Order):
    status = "completed"
    write = Order.ship


class FailedAtTheEnd(Order):
    status, fails_at, left = "failed", "ship", ["ship"]

    def write(self):
        with suppress(RunFailed):
            self.ship()


class Compensating(Order):
    status, left, final_status, output = "compensating", ["undo hold", "undo reserve"], "cancelled", None

    def write(self):
        self.run()
        self.store.cancel(self.id)


class Cancelled(Compensating):
    status, left = "cancelled", []

    def write(self):
        super().write()
        self.workflow.resume(self.id)


class KilledWhileUndoing(Cancelled):
    status, killed_at, left = "compensating", "undo reserve", ["undo reserve"]


class CancelledAfterTheUpgrade(Order):
    status, left, final_status, output = "waiting", ["undo hold", "undo reserve"], "cancelled", None

    def after_upgrade(self):
        self.store.cancel(self.id)


class EventsQueued(Scenario):
    status, output = "waiting", ["first", "second"]

    def steps(self):
        return [wait_for("mail", output_key="a"), wait_for("mail", output_key="b"), lambda a, b: [a, b]]

    def write(self):
        self.run()
        self.store.send(self.id, "mail", "first", key="1")

    def after_upgrade(self):
        self.store.send(self.id, "mail", "the first again", key="1")
        self.store.send(self.id, "mail", "second", key="2")


class BackingOff(Scenario):
    status, fails_at, left, output = "waiting", "call", ["call"], 2

    def steps(self):
        retry = Retry(2, backoff=DAY, max_backoff=DAY)
        return [agent(lambda ctx: self.did("call", ctx.attempt, key=ctx.idempotency_key), name="call", retry=retry)]


class PastADeadline(Scenario):
    status, output = "waiting", "nobody came"

    def steps(self):
        return [wait_for("visit", output_key="visit", timeout=DAY, default="nobody came")]


class Renamed(Scenario):
    status, open_answers, left, output = "waiting", {"ok": True}, ["last"], "last"

    def steps(self):
        first = self.step("old") if self.is_release else self.step("new", renamed_from="old")
        return [first, human("ok", prompt="Go on?"), self.step("last")]
