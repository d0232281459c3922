"""A user's program for a type checker. It is never run.

`assert_type` marks what the checker must infer, and `type: ignore` a mistake that it must report.
"""

import enum
import functools
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, Literal, TypedDict

from typing_extensions import assert_type

from perdure import (
    Agent,
    AnthropicChat,
    Context,
    Done,
    LlmAgent,
    McpTools,
    OpenAIChat,
    Planner,
    Retrieval,
    Retry,
    SqlRetriever,
    Step,
    Tool,
    Turn,
    Workflow,
    agent,
    supervisor,
    tool,
)

model = OpenAIChat("small", temperature=0)
orders = SqlRetriever("shop.db", model)


@agent(output_key="category", retry=Retry(attempts=2))
def triage(ticket: str) -> str:
    return ticket


@tool
def look_up(order: int) -> str:
    return str(order)


@tool(approval=lambda arguments: arguments["amount"] > 20, timeout=timedelta(seconds=5))
async def refund(amount: int, *, reason: str = "") -> bool:
    return True


class Desk:
    # These are not methods, so reading them from an instance binds nothing.
    shared_agent = triage
    shared_tool = look_up

    @agent
    def greet(self, name: str) -> str:
        return name

    @tool(approval=True)
    def cancel(self, order: int) -> bool:
        return True

    @tool
    async def track(self, order: int) -> list[str]:
        return []

    @staticmethod
    @tool
    def add(left: int, right: int) -> int:
        return left + right


async def decorators_keep_types(desk: Desk) -> None:
    assert_type(triage("late"), str)
    assert_type(look_up(order=1), str)
    assert_type(await refund(5, reason="late"), bool)
    assert_type(tool(str.upper, name="shout")("a"), str)
    assert_type(Tool(functools.partial(int, base=2), name="binary")("11"), int)
    assert_type(desk.greet("Ada"), str)
    assert_type(desk.cancel(order=1), bool)
    assert_type(Desk.cancel(desk, 1), bool)
    assert_type(await desk.track(1), list[str])
    assert_type(desk.add(1, 2), int)
    assert_type(desk.shared_agent("late"), str)
    assert_type(desk.shared_tool(1), str)
    assert_type(look_up.named("other")(1), str)

    triage(1)  # type: ignore[arg-type]
    look_up("1")  # type: ignore[arg-type]
    await refund(5, cause="late")  # type: ignore[call-arg]
    desk.greet(1)  # type: ignore[arg-type]
    desk.cancel("1")  # type: ignore[arg-type]
    await desk.track()  # type: ignore[call-arg]


any_tools: list[Tool] = [look_up, refund, Desk().cancel, orders.as_tool(), McpTools(["server"])]
any_agents: list[Agent] = [triage, look_up, Desk().greet]
one_agent: Agent[[str], str] = triage
one_function: Callable[[int], Coroutine[Any, Any, bool]] = refund


@dataclass
class Verdict:
    approved: bool


class Address(TypedDict):
    city: str


class Size(enum.Enum):
    SMALL = 1


def answers_have_their_type(ctx: Context, unknown: Any) -> None:
    assert_type(ctx.ask("a", "?", bool), bool)
    assert_type(ctx.ask("a", "?", answer_type=Verdict, data={"n": 1}, if_changed="accept"), Verdict)
    assert_type(ctx.ask("a", "?", Size), Size)
    assert_type(ctx.ask("a", "?", Address), Address)
    assert_type(ctx.ask("a", "?", list[int]), list[int])
    assert_type(ctx.ask("a", "?", bool, timeout=60, default=False), bool)
    assert_type(ctx.ask("a", "?", int, timeout=60, default=None), int | None)
    assert_type(ctx.ask("a", "?"), Any)
    assert_type(ctx.ask("a", "?", None, timeout=60, default="no"), Any)

    ctx.ask("a", "?", Literal["yes", "no"], timeout=60, default="no").upper()
    ctx.ask("a", "?", Annotated[int, "In euros"]).bit_length()
    ctx.ask("a", "?", Sequence[int]).count(1)
    ctx.ask("a", "?", Mapping[str, int]).keys()
    ctx.ask("a", "?", unknown).anything()
    if (number := ctx.ask("a", "?", int | None)) is not None:
        number.bit_length()

    ctx.ask("a", "?", int).upper()  # type: ignore[attr-defined]
    ctx.ask("a", "?", int, if_changed="ignore")  # type: ignore[call-overload]


class Voting(Planner):
    def __init__(self, *voters: Step, quorum: int = 2, **options: Any) -> None:
        super().__init__(*voters, **options)
        self.quorum = quorum

    def plan(self, turn: Turn) -> Done:
        return Done(turn.round)


class Once(Planner):
    async def plan(self, turn: Turn) -> None:
        return None


class Audited(Tool):
    def __init__(self, fn: Callable[..., Any], **options: Any) -> None:
        super().__init__(fn, approval=True, **options)


def options_are_accepted(settings: dict[str, Any]) -> None:
    Workflow(
        "desk",
        LlmAgent("clerk", model, "{ticket}", tools=[look_up, Audited(len)], output_key="reply", timeout=5),
        LlmAgent("writer", model, "{ticket}", **settings),
        supervisor(model, triage, retry=Retry(), renamed_from=["boss"], on_error=lambda error: None),
        Voting(triage, quorum=3, output_key="vote"),
        Once(triage, name="once", output_key="result", description=None),
    )
    McpTools(["server"], approval=True, output_key="found", timeout=None)
    orders.as_tool(name="orders", approval=True, output_key="rows")
    assert_type(orders.as_agent("ticket", "found", name="find", optional=True)("?"), Retrieval)
    assert_type(SqlRetriever.from_sqlalchemy(object, "shop.db", model, tables=["orders"], max_rows=5), SqlRetriever)


def misspelt_options_are_caught() -> None:
    agent(outptu_key="a")  # type: ignore[call-overload]
    tool(aproval=True)  # type: ignore[call-overload]
    Tool(len, retyr=Retry())  # type: ignore[call-arg]
    LlmAgent("a", model, "?", outptu_key="a")  # type: ignore[call-arg]
    supervisor(model, triage, max_step=1)  # type: ignore[call-arg]
    Once(triage, outptu_key="a")  # type: ignore[call-arg]
    McpTools(["server"], timeuot=1)  # type: ignore[call-arg]
    orders.as_agent("a", "b", optinal=True)  # type: ignore[call-arg]
    orders.as_tool(aproval=True)  # type: ignore[call-arg]
    SqlRetriever.from_sqlalchemy(object, "shop.db", model, max_row=5)  # type: ignore[call-arg]
    OpenAIChat("small", temprature=0)  # type: ignore[call-arg]
    AnthropicChat("small", temprature=0)  # type: ignore[call-arg]


def options_of_the_wrong_type_are_caught() -> None:
    tool(retry=3)  # type: ignore[call-overload]
    LlmAgent("a", model, "?", timeout="5s")  # type: ignore[arg-type]
    orders.as_tool(approval="always")  # type: ignore[arg-type]
