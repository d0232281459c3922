"""A LangGraph agent as a durable step. It needs langchain and langchain-openai too.

    python langgraph_agent.py desk.db          # runs until the refund needs approval
    python langgraph_agent.py desk.db approve  # any time later

Kill it at any moment, and run it again. It reads OPENAI_API_KEY, and OPENAI_BASE_URL for another server.
"""

import sys

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware

from perdure import SqlStore, Workflow
from perdure.integrations.langgraph import durable


def look_up(order: int) -> str:
    """Finds what an order has cost."""
    print("Looking up order", order, flush=True)
    return "40 euros"


def refund(order: int, amount: int) -> str:
    """Pays money back."""
    print("Refunding", amount, flush=True)
    return "paid"


clerk = create_agent(
    "openai:gpt-5-mini",
    [look_up, refund],
    system_prompt="Refund what arrived broken.",
    middleware=[HumanInTheLoopMiddleware({"refund": True})],
    name="clerk",
)

with SqlStore(sys.argv[1]) as store:
    desk = Workflow("desk", durable(clerk, lambda ticket: {"messages": [("user", ticket)]}), store=store)
    run = desk.run({"ticket": "The kettle of order 7 arrived broken."}, run_id="T-1")
    if run.pending and sys.argv[2:] == ["approve"]:
        run.pending[0].complete(True)
        run = desk.resume("T-1")
    print(run.pending[0].prompt if run.pending else run.output["messages"][-1].text)
