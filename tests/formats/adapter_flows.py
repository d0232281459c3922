"""The agents behind the fixture of other libraries' agents, each left at an approval after one finished tool call.

    PYTHONPATH=tests python -m formats.adapter_flows tests/formats/NAME.sqlite

writes a new fixture. Never rewrite one that has been released.
"""

import sys

from formats.flows import writing
from integrations.adapters.frameworks import LOOK_UP, TICKET, LangGraph, OpenAiAgents, PydanticAi, calls, refund
from support.chat_server import ChatServer

FRAMEWORKS = [PydanticAi, OpenAiAgents, LangGraph]


def build(framework, store, ran):
    def look_up(order: int) -> str:
        """Finds an order."""
        ran.append("look_up")
        return "a kettle"

    def refund(order: int, amount: int) -> str:
        """Pays money back."""
        ran.append("refund")
        return f"paid {amount}"

    return framework.workflow(store, [look_up], [refund])


if __name__ == "__main__":
    import agents

    agents.set_tracing_disabled(True)
    with writing(sys.argv[1]) as store, ChatServer() as server:
        for kind in FRAMEWORKS:
            server.script(calls(LOOK_UP), calls(refund(7, 40)))
            build(kind(server), store, []).run(TICKET, run_id=kind.__name__)
