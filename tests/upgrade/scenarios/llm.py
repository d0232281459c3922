"""Tool loops, approvals, supervisors and conversations. Each model's reply depends only on its messages."""

import functools
import json
from decimal import Decimal

from perdure import ChatMemory, ChatReply, LlmAgent, ToolCall, ToolError, Usage, human, sequence, supervisor, tool
from upgrade.scenario import Scenario
from upgrade.scenarios.agents import logged
from upgrade.values import FOUND, Order, Size

COST = Usage(10, 1)


def calling(**arguments):
    calls = (ToolCall(f"call {name}", name, json.dumps(each)) for name, each in arguments.items())
    return ChatReply("", COST, tuple(calls))


def turn_of(messages):
    return sum(message["role"] == "assistant" for message in messages)


class ToolLoop(Scenario):
    """The model ends by repeating what its tools said."""

    inputs = {"ticket": "I paid twice"}
    approval = "clerk/refund[2]"
    refund = {"amount": 40, "size": "large", "reason": 'Zoë said "twice"\n', "items": [{"b": 1.0, "a": None}]}
    output = ["order 7", "Error: no such user", "refunded 40"]

    def tools(self):
        def look_up(order: int, ctx) -> str:
            return self.did("look_up", f"order {order}", key=ctx.idempotency_key)

        def greet() -> str:
            raise ToolError(self.did("greet", "no such user"))

        def refund(amount: int, size: Size, reason: str, items: list[dict], ctx, currency: str = "EUR") -> str:
            return self.did("refund", f"refunded {amount}", key=ctx.idempotency_key)

        return [look_up, greet, tool(refund, approval=True)]

    def steps(self):
        def model(messages, tools):
            said = json.dumps([message["content"] for message in messages if message["role"] == "tool"])
            replies = [calling(look_up={"order": 7}, greet={}), calling(refund=self.refund), ChatReply(said, COST)]
            return self.did(f"model {turn_of(messages)}", replies[turn_of(messages)])

        return [LlmAgent("clerk", model, "{ticket}", tools=self.tools(), output_type=list[str])]

    def check(self):
        assert self.store.get(self.id).usage == Usage(30, 3)


class ApprovalOpen(ToolLoop):
    status, open_answers, left = "waiting", {ToolLoop.approval: True}, ["refund", "model 2"]


class ApprovalOpenAndDeclinedWithAReason(ToolLoop):
    """The dict is the stored form of `Reject`, which the release lacks."""

    status, open_answers, left = "waiting", {ToolLoop.approval: {"reason": "too much"}}, ["model 2"]
    output = [*ToolLoop.output[:2], "A person declined this call. Their reason: too much"]


class ApprovalOpenAndChanged(ToolLoop):
    changed = ToolLoop.refund | {"amount": 20}
    status, open_answers, left = "waiting", {ToolLoop.approval: {"arguments": changed}}, ["refund", "model 2"]
    note = f"A person changed the arguments of this call to {json.dumps(changed, ensure_ascii=False)}."
    output = [*ToolLoop.output[:2], f"{note} This is its result with those:\nrefunded 20"]


class ApprovalGiven(ToolLoop):
    status, release_answers, left = "waiting", [{ToolLoop.approval: True}], ["refund", "model 2"]


class ApprovalGivenForLongArguments(ApprovalGiven):
    """The release's prompt has them whole."""

    status, refund = "waiting", ToolLoop.refund | {"reason": "twice " * 20_000}


class ApprovalDeclined(ToolLoop):
    status, release_answers, left = "waiting", [{ToolLoop.approval: False}], ["model 2"]
    output = [*ToolLoop.output[:2], "A person declined this call. Do not try it again."]


class KilledInAnApprovedTool(ToolLoop):
    status, release_answers, killed_at = "running", [{ToolLoop.approval: True}, {}], "refund"
    left = ["refund", "model 2"]


class KilledBetweenTools(ToolLoop):
    status, killed_at, later_answers = "running", "greet", {ToolLoop.approval: True}
    left = ["greet", "model 1", "refund", "model 2"]


class KilledInAModelCall(ToolLoop):
    status, killed_at, later_answers = "running", "model 1", {ToolLoop.approval: True}
    left = ["model 1", "refund", "model 2"]


class ToolLoopCompleted(ToolLoop):
    status, release_answers = "completed", [{ToolLoop.approval: True}, {}]


class WrappedTools(ApprovalGiven):
    status = "waiting"

    def tools(self):
        look_up, greet, refund = super().tools()
        return [logged(tool(look_up)), functools.partial(greet), tool(logged(refund), approval=True)]


class KilledInARepair(Scenario):
    inputs, status, killed_at, left = {"ticket": "A large one"}, "running", "model 1", ["model 1"]
    output = Order(Size.LARGE, Decimal("1.10"))

    def retrieve(self, question):
        return self.did("retrieve", FOUND)

    def steps(self):
        def model(messages):
            assert "n\n1\n2" in messages[1]["content"]
            replies = ["Large, I think.", '{"size": "large", "price": "1.10"}']
            return self.did(f"model {turn_of(messages)}", replies[turn_of(messages)])

        return [LlmAgent("order", model, "{ticket}", retriever=self, output_type=Order)]


class Supervised(Scenario):
    """The gate's answer holds for the later pick, since what it showed has not changed."""

    inputs = {"ticket": "My lamp came broken", "usage": COST}
    approval, output = "ok[0]", "paid 40"

    def steps(self):
        def model(messages):
            picks = [{"agent": "approve", "arguments": {"amount": 40}}, {"agent": "note"}, {"agent": "pay"}]
            pick = [*picks, {"agent": "done"}][turn_of(messages)]
            return self.did(f"model {turn_of(messages)}", ChatReply(json.dumps(pick), COST))

        def pay(amount: int, ok: bool):
            return self.did("pay", f"paid {amount}" if ok else "refused")

        approve = sequence(human("ok", prompt="Pay {amount}?", answer_type=bool, show="usage"), name="approve")
        return [supervisor(model, approve, self.step("note"), pay, prompt="{ticket}")]


class SupervisorAtAGate(Supervised):
    status, open_answers = "waiting", {Supervised.approval: True}
    left = ["model 1", "note[1]", "model 2", "pay", "model 3"]


class KilledUnderASupervisor(Supervised):
    status, release_answers, killed_at = "running", [{Supervised.approval: True}, {}], "note[1]"
    left = ["note[1]", "model 2", "pay", "model 3"]


class Conversation(Scenario):
    """The release has had two exchanges, and leaves the run of the third."""

    inputs, memory, output = {"text": "three"}, ChatMemory(), "THREE"
    remembered = ["one", "ONE", "two", "TWO", "three", "THREE", "four"]

    @property
    def conversation_id(self):
        return f"chat/{self.id}"

    def steps(self):
        def model(messages):
            self.heard = [message["content"] for message in messages]
            if self.heard[-1] not in ("one", "two", "three", "four"):
                return self.did("summarise", f"summary {sum(effect == 'summarise' for effect, _ in self.effects())}")
            return self.did(self.heard[-1], self.heard[-1].upper())

        return [LlmAgent("reply", model, "{text}", memory=self.memory)]

    def say(self, text):
        self.workflow.run({"text": text}, conversation_id=self.conversation_id)

    def write(self):
        self.say("one")
        self.say("two")
        super().write()

    def check(self):
        self.say("four")
        assert self.heard == self.remembered


class ConversationCompleted(Conversation):
    status = "completed"


class KilledInAConversation(Conversation):
    status, killed_at, left = "running", "three", ["three"]


class ConversationSummarised(Conversation):
    status, memory = "completed", ChatMemory(4, summarize=True)
    remembered = ["The conversation so far: summary 0", "two", "TWO", "three", "THREE", "four"]

    def write(self):
        self.say("one")
        super().write()
