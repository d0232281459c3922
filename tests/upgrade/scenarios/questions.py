"""Every way to ask, with questions that are open and questions that are answered but not yet resumed."""

from dataclasses import dataclass

from perdure import PendingResponse, Workflow, agent, for_each, human, loop, parallel
from upgrade.scenario import Scenario
from upgrade.values import ANSWERS, OWN_VALUES, VALUES

TYPED = {name: answer for name, (_, answer) in ANSWERS.items()}


class AsksWithData(Scenario):
    """A question for each value, which it attaches both as new and as read from the scope."""

    inputs = {"values": VALUES}
    left, output = list(VALUES), dict.fromkeys(VALUES, True)

    def steps(self):
        def asking(name):
            def ask(values, ctx):
                data = {"new": VALUES[name], "read": values[name]}
                return self.did(name, ctx.ask(name, f"Is {name} right?", bool, data=data))

            return agent(ask, name=name, output_key=name)

        def answers(ctx):
            return {name: ctx.scope[name] for name in VALUES}

        return [parallel(*map(asking, VALUES)), answers]


class OpenAsksWithData(AsksWithData):
    status, open_answers = "waiting", AsksWithData.output


class AnsweredAsksWithData(AsksWithData):
    status, release_answers = "waiting", [AsksWithData.output]


class OfEachType(Scenario):
    """A question for each answer type."""

    inputs, output = {"shown": OWN_VALUES}, TYPED

    def steps(self):
        def answers(ctx):
            return {name: ctx.scope[name] for name in ANSWERS}

        return [parallel(*(self.question(name, kind) for name, (kind, _) in ANSWERS.items())), answers]


class Asks(OfEachType):
    def question(self, name, kind):
        return agent(lambda ctx: ctx.ask(name, f"Which {name},\n\tZoë?", kind), name=name, output_key=name)


class Gates(OfEachType):
    def question(self, name, kind):
        return human(name, prompt="Is {shown} right?", answer_type=kind, show="shown")


class Returned(OfEachType):
    def question(self, name, kind):
        def ask(shown):
            return self.did(name, PendingResponse(name, f"Which {name}?", kind, data=shown))

        return agent(ask, name=name, output_key=name)


class OpenAsks(Asks):
    status, open_answers = "waiting", TYPED


class AnsweredAsks(Asks):
    status, release_answers = "waiting", [TYPED]


class OpenGates(Gates):
    status, open_answers = "waiting", TYPED


class AnsweredGates(Gates):
    status, release_answers = "waiting", [TYPED]


class OpenPendingResponses(Returned):
    status, open_answers = "waiting", TYPED


class AnsweredPendingResponses(Returned):
    status, release_answers = "waiting", [TYPED]


class TwoAsks(Scenario):
    output = [OWN_VALUES["reply"], 10, True]

    def steps(self):
        def pay(ctx):
            quote = ctx.once("quote", self.did, "quote", OWN_VALUES["reply"])
            amount = ctx.ask("amount", "How much?", int, data={"quote": quote, "frame": VALUES["frame"]})
            ctx.once("hold", self.did, "hold")
            is_sure = ctx.ask("sure", f"Pay {amount}?", bool, data={"usage": quote.usage})
            return self.did("pay", [quote, amount, is_sure], key=ctx.idempotency_key)

        return [pay]


class FirstOfTwoAnswered(TwoAsks):
    status, release_answers, later_answers, left = "waiting", [{"amount": 10}], {"sure": True}, ["hold", "pay"]


class SecondOfTwoOpen(TwoAsks):
    status, release_answers, open_answers, left = "waiting", [{"amount": 10}, {}], {"sure": True}, ["pay"]


class BothAnswered(TwoAsks):
    status, release_answers, left = "waiting", [{"amount": 10}, {"sure": True}], ["pay"]


class KilledAfterBothAnswers(TwoAsks):
    status, release_answers, killed_at, left = "running", [*BothAnswered.release_answers, {}], "pay", ["pay"]


class FailedAfterBothAnswers(TwoAsks):
    status, release_answers, fails_at, left = "failed", [*BothAnswered.release_answers, {}], "pay", ["pay"]


class AsksInPassesAndItems(Scenario):
    inputs, status = {"items": ["a", "b", "c"]}, "waiting"
    release_answers = [{"review/ok[0][0]": 1}, {"review/ok[0][1]": 2, "review/ok[1][0]": 3}]
    open_answers, later_answers = {"review/ok[2][0]": 5}, {"review/ok[1][1]": 4, "review/ok[2][1]": 6}
    output = ["a2", "b4", "c6"]

    def steps(self):
        async def rate(item, ctx):
            return f"{item}{ctx.ask('ok', f'Rate {item}', int)}"

        return [for_each("items", loop(Workflow("review", rate), max_iterations=2))]


class AskInOnError(Scenario):
    status, fails_at, release_answers, output = "waiting", "call", [{"instead": "by hand"}], ["noted", "by hand"]

    def steps(self):
        def recover(error, ctx):
            return [ctx.once("note", self.did, "note", "noted"), ctx.ask("instead", "What instead?", str)]

        return [agent(lambda: self.did("call"), name="call", on_error=recover)]


@dataclass
class Even:
    number: int

    def __post_init__(self):
        if self.number % 2:
            raise ValueError("it is odd")


class Rejected(Scenario):
    status, release_answers = "waiting", [{"gate": {"number": 1}, "ask": {"number": 3}}, {}]
    open_answers, output = {"gate": Even(2), "ask": Even(4)}, [Even(2), Even(4)]

    def steps(self):
        ask = agent(lambda ctx: ctx.ask("ask", "Even?", Even), name="ask", output_key="ask")
        return [parallel(human("gate", prompt="Even?", answer_type=Even), ask), lambda gate, ask: [gate, ask]]


class Forks(Scenario):
    """A fork that keeps its origin's answers is not asked for them."""

    inputs = {"shown": OWN_VALUES, "tone": "dry"}
    kept_answers, left, output = 2, ["write"], ["warm", True, 7]

    def steps(self):
        return [
            self.step("research"),
            self.step("write"),
            human("ok", prompt="Publish?", answer_type=bool, show="shown"),
            agent(lambda tone, ok, shown, ctx: [tone, ok, ctx.ask("n", "How many?", int, data=shown)], name="publish"),
        ]

    def write_origin(self):
        origin = f"{self.id} origin"
        for answer in (True, 7):
            self.workflow.run(self.inputs, run_id=origin).pending[0].complete(answer)
        self.workflow.resume(origin)

    def fork(self):
        self.store.fork(f"{self.id} origin", "write", {"tone": "warm"}, new_id=self.id, keep_answers=True)

    def run(self):
        return self.workflow.resume(self.id)


class Forked(Forks):
    status = "queued"

    def write(self):
        self.write_origin()
        self.fork()


class ForkedAfterTheUpgrade(Forked):
    status = "queued"

    def after_upgrade(self):
        self.store.delete(self.id)
        self.fork()
