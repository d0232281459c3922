"""The workflows behind the fixture of the steps, answers and values that version 0.2.0 added.

    PYTHONPATH=tests python -m formats.step_flows tests/formats/NAME.sqlite

writes a new fixture. Never rewrite one that has been released.
"""

import sqlite3
import sys
from contextlib import closing, suppress
from ipaddress import IPv4Network
from types import SimpleNamespace

import pydantic
import sqlalchemy
from dateutil.relativedelta import relativedelta

from formats.flows import writing
from perdure import (
    Approve,
    Attachment,
    ChatReply,
    Limit,
    LlmAgent,
    Reject,
    Schedule,
    ToolCall,
    Usage,
    Worker,
    Workflow,
    agent,
    child,
    first,
    for_each,
    human,
    sequence,
    sleep,
    tool,
    wait_for,
)
from perdure.testing import Clock, ScriptedModel

DAY = 86400
RECEIPT = Attachment(b"\x89PNG", "image/png", name="receipt.png")
THINKING = {"signature": "abc"}
REFUNDS = tuple(ToolCall(str(n), "refund", f'{{"amount": {n}0}}') for n in (1, 2, 3))


class Sku(str):
    pass


class Page(pydantic.RootModel[list[int]]):
    pass


def values():
    # Through the module's name, also when this file is the script.
    from formats.step_flows import Page, Sku

    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        row = database.execute("select 1 as n").fetchone()
    with sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool).connect() as connection:
        alchemy_row = connection.execute(sqlalchemy.text("select 2 as n")).one()
    return {
        "attachment": RECEIPT,
        "subclass": Sku("A-1"),
        "generic": [Page([1]), pydantic.RootModel[list[str]](["a"])],
        "standard": [SimpleNamespace(a=1), IPv4Network("192.0.2.0/24")],
        "rows": [row, alchemy_row],
        "libraries": [relativedelta(months=1), pydantic.HttpUrl("https://example.com/a")],
    }


def build(store, ran, model=None):
    """Returns the workflows by name. Their agents add their paths to `ran`."""

    def step(name, **options):
        return agent(lambda ctx: ran.append(ctx.path) or ctx.path, name=name, **options)

    def gate(name="ok", **options):
        return human(name, prompt="Go on?", answer_type=bool, **options)

    def inside(ctx):
        with suppress(KeyError):
            ctx.once("fails", lambda: ran.append("fails") or {}["absent"])
        ctx.once("spends", ctx.add_usage, Usage(3, 4), "other model")
        ctx.sleep("nap", DAY)
        return "rested"

    def divide(item, divisor):
        ran.append(item)
        return 12 // (item or divisor)

    def announce(ctx):
        ctx.emit({"progress": 1})

    @tool(approval=True)
    def refund(amount: int) -> str:
        """Pays money back."""
        ran.append(amount)
        return f"refunded {amount}"

    part = Workflow("part", step("prepare"), human("price", prompt="{item}?", answer_type=int), store=store)
    reminding = sequence(step("notify"), sleep(DAY), step("remind"))
    provider = Limit(per_minute=1, name="provider")
    model = model or ScriptedModel()
    steps = {
        "race": [
            first(wait_for("early", output_key="early"), sleep(DAY), winner_key="decided", name="one"),
            first(wait_for("late", output_key="late"), gate(), winner_key="open", name="two"),
        ],
        "parent": [for_each("items", child(part, ["item"]), name="each")],
        "quorum": [gate(quorum=2, by_key="approvers", meanwhile=reminding)],
        "inside": [inside],
        "batch": [for_each("items", divide, on_failure="collect", concurrency=1, name="each")],
        "tools": [LlmAgent("clerk", model, "Refund", tools=[refund], parallel_tools=True, attachments="receipt")],
        "gate": [gate()],
        "calls": [step("one", limits=provider), step("two", limits=provider)],
    }
    workflows = {name: Workflow(name, *each, store=store) for name, each in steps.items()}
    return workflows | {
        "part": part,
        "limited": Workflow("limited", step("work"), limits=Limit(per_minute=1, per="tenant"), store=store),
        "published": Workflow("published", announce, gate(), publish="emitted", store=store),
        "report": Workflow("report", step("report"), store=store),
    }


def yearly(workflows):
    return Schedule(workflows["report"], "0 0 1 6 *", catch_up=True, name="yearly")


def write(path):
    with writing(path) as store:
        asks = ChatReply("", tool_calls=REFUNDS, provider_data=THINKING)
        workflows = build(store, [], ScriptedModel(asks))

        def run(name, inputs=None, run_id=None, **options):
            return workflows[name].run(inputs, run_id=run_id or name, **options)

        run("race")
        store.send("race", "early", 1)
        run("race")
        store.complete(run("parent", {"items": [1, 2]}).children[0], "price", 10)
        run("parent")
        run("quorum").pending[0].complete(True, by="billing desk")
        run("inside")
        run("batch", {"items": [1, 0, 4], "divisor": 0})
        store.fork("batch", "each", {"divisor": 6}, new_id="mended", only_failed=True)
        changed, declined, _ = run("tools", {"receipt": RECEIPT}).pending
        changed.complete(Approve({"amount": 5}))
        declined.complete(Reject("too old"))
        run("gate", values(), "values")
        run("gate", run_id="cancelled")
        store.cancel("cancelled", by="support lead", reason="a duplicate")
        run("published")
        for run_id in ("counted", "held"):
            workflows["limited"].start(run_id=run_id, labels={"tenant": "acme"})
        workflows["calls"].start(run_id="calls")
        Worker(store, [workflows["limited"], workflows["calls"]]).run_until_idle()
        schedule = yearly(workflows)
        workflows["gate"].start(run_id="later", priority=7, at=schedule.next_time())
        with Clock() as clock:
            worker = Worker(store, schedules=schedule)
            clock.advance_to(schedule.next_time())
            worker.run_until_idle()


if __name__ == "__main__":
    write(sys.argv[1])
