"""What agents record: values, the results of `ctx.once`, and the names of wrapped functions."""

import functools

from perdure import Done, Planner, Usage, agent, human
from upgrade.scenario import Scenario
from upgrade.values import OWN_VALUES, REPLY, VALUES

GATE = human("ok", prompt="Go on?", answer_type=bool)


class Values(Scenario):
    inputs, output = VALUES, {"inputs": VALUES, "results": VALUES, "replies": [REPLY] * 3}

    def steps(self):
        def reply(replies=()):
            return [*replies, REPLY]

        def gather(results, replies, ctx):
            return {"inputs": {name: ctx.scope[name] for name in VALUES}, "results": results, "replies": replies}

        # A list that grows is stored as its new items, on both sides of the upgrade.
        grow = agent(reply, output_key="replies")
        produce = agent(lambda: self.did("produce", VALUES), name="produce", output_key="results")
        return [produce, grow, grow.named("again"), GATE, grow.named("after"), gather]


class ValuesWaiting(Values):
    status, open_answers = "waiting", {"ok": True}


class ValuesCompleted(Values):
    status, release_answers = "completed", [{"ok": True}, {}]


class LongValue(Scenario):
    """Its entry spans several rows."""

    inputs = {"text": "0123456789" * 110_000}
    status, open_answers, output = "waiting", {"ok": True}, True

    def steps(self):
        return [GATE, lambda text: text == self.inputs["text"]]


class Once(Scenario):
    left, output = ["last"], VALUES

    def steps(self):
        def work(ctx):
            results = {name: ctx.once(name, self.did, name, value) for name, value in VALUES.items()}
            return ctx.once("last", functools.partial(self.did, "last", results, key=ctx.idempotency_key))

        return [work]


class KilledInOnce(Once):
    status, killed_at = "running", "last"


class FailedInOnce(Once):
    status, fails_at = "failed", "last"


class OnceTriedAgain(Scenario):
    """The release records the try that succeeded, and not the failure before it."""

    status, fails_at, release_answers, output = "waiting", "first try", [{"ok": True}], [Usage(1, 2), True]

    def steps(self):
        async def call(effect):
            return self.did(effect, Usage(1, 2))

        async def work(ctx):
            try:
                result = await ctx.aonce("call", call, "first try")
            except ConnectionError:
                result = await ctx.aonce("call", call, "second try")
            return [result, ctx.ask("ok", "Go on?", bool)]

        return [work]


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Wrapped(Scenario):
    """A wrapped step keeps its place in the run, whether it has finished or waits for an answer."""

    inputs, release_answers = {"amount": 40}, [{"sure": True}]
    left, output = ["refund"], [40, "EUR", True]

    def steps(self):
        def charge(amount, currency="EUR"):
            return self.did("charge", amount)

        def refund(amount, ctx, currency="EUR"):
            return self.did("refund", [amount, currency, ctx.ask("sure", f"Refund {amount}?", bool)])

        return [self.wrap(charge), self.wrap(refund)]


class WrappedFunctions(Wrapped):
    status, wrap = "waiting", staticmethod(logged)


class WrappedAgents(Wrapped):
    status = "waiting"

    def wrap(self, function):
        return logged(agent(function, output_key=f"{function.__name__}_result"))


class WrappedAgentsWithNames(Wrapped):
    """The release recorded these under the names of their functions."""

    status = "waiting"

    def wrap(self, function):
        return logged(agent(function, name=f"card_{function.__name__}"))


class PartialFunctions(Wrapped):
    status, output = "waiting", [40, "NOK", True]

    def wrap(self, function):
        return functools.partial(function, currency="NOK")


class PartialAgents(Wrapped):
    status, output = "waiting", [40, "NOK", True]

    def wrap(self, function):
        return functools.partial(agent(function, name=f"card_{function.__name__}"), currency="NOK")


class WrappedPartials(Wrapped):
    status = "waiting"

    def wrap(self, function):
        return functools.update_wrapper(functools.partial(function), function)


class MethodsAndObjects(Scenario):
    status, open_answers, output = "waiting", {"ok": True}, True

    def steps(scenario):
        class Till:
            @logged
            def open(self):
                scenario.did("open")

            def __call__(self):
                scenario.did("ring")

        return [Till().open, Till(), GATE]


class OwnPlanner(Scenario):
    status, killed_at, left = "running", "count[1]", ["count[1]", "plan 2"]
    output = [OWN_VALUES, ["count[0]", "count[1]"]]

    def steps(scenario):
        class Twice(Planner):
            def plan(self, turn):
                scenario.did(f"plan {turn.round}")
                if turn.round == 0:
                    turn.state["kept"] = OWN_VALUES
                return "count" if turn.round < 2 else Done([turn.state["kept"], [each for _, each in turn.results]])

        return [Twice(scenario.step("count"))]
