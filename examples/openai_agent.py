"""An agent of the OpenAI Agents SDK as a durable step.

    python openai_agent.py desk.db          # runs until the refund needs approval
    python openai_agent.py desk.db approve  # any time later

Kill it at any moment, and run it again. It reads OPENAI_API_KEY, and OPENAI_BASE_URL for another server.
"""

import sys

from agents import Agent, function_tool

from perdure import SqlStore, Workflow
from perdure.integrations.openai_agents import durable


@function_tool
def look_up(order: int) -> str:
    """Finds what an order has cost."""
    print("Looking up order", order, flush=True)
    return "40 euros"


@function_tool(needs_approval=True)
def refund(order: int, amount: int) -> str:
    """Pays money back."""
    print("Refunding", amount, flush=True)
    return "paid"


clerk = Agent("clerk", model="gpt-5-mini", instructions="Refund what arrived broken.", tools=[look_up, refund])

with SqlStore(sys.argv[1]) as store:
    desk = Workflow("desk", durable(clerk, "Handle this ticket: {ticket}"), store=store)
    run = desk.run({"ticket": "The kettle of order 7 arrived broken."}, run_id="T-1")
    if run.pending and sys.argv[2:] == ["approve"]:
        run.pending[0].complete(True)
        run = desk.resume("T-1")
    print(run.pending[0].prompt if run.pending else run.output)
