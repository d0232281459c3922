"""A Pydantic AI agent as a durable step.

    python pydantic_ai_agent.py desk.db          # runs until the refund needs approval
    python pydantic_ai_agent.py desk.db approve  # any time later

Kill it at any moment, and run it again. It reads OPENAI_API_KEY, and OPENAI_BASE_URL for another server.
"""

import sys

from pydantic_ai import Agent

from perdure import SqlStore, Workflow
from perdure.integrations.pydantic_ai import durable

clerk = Agent("openai-chat:gpt-5-mini", name="clerk", instructions="Refund what arrived broken.")


@clerk.tool_plain
def look_up(order: int) -> str:
    """Finds what an order has cost."""
    print("Looking up order", order, flush=True)
    return "40 euros"


@clerk.tool_plain(requires_approval=True)
def refund(order: int, amount: int) -> str:
    """Pays money back."""
    print("Refunding", amount, flush=True)
    return "paid"


with SqlStore(sys.argv[1]) as store:
    desk = Workflow("desk", durable(clerk, "Handle this ticket: {ticket}"), store=store)
    run = desk.run({"ticket": "The kettle of order 7 arrived broken."}, run_id="T-1")
    if run.pending and sys.argv[2:] == ["approve"]:
        run.pending[0].complete(True)
        run = desk.resume("T-1")
    print(run.pending[0].prompt if run.pending else run.output)
