from typing import Any

from perdure import Context, SqlStore, Workflow, agent, loop

from . import CHAIN_STEPS, FLEET_STEPS, LARGE, Chain, Fleet, Growth, async_text, keeping_in_flight, text


def line(url: str, body: Any, length: int) -> Workflow:
    steps = (agent(body, name=f"s{number}", output_key=f"k{number}") for number in range(length))
    return Workflow("line", *steps, store=SqlStore(url))


def chain(url: str) -> Chain:
    workflow = line(url, lambda: text(), CHAIN_STEPS)
    return lambda run_id: workflow.run(run_id=run_id).output


async def fleet(url: str) -> Fleet:
    workflow = line(url, async_text, FLEET_STEPS)
    return keeping_in_flight(lambda run_id: workflow.arun(run_id=run_id))


def _growing(url: str, step: Any) -> Growth:
    store = SqlStore(url)
    store.runs()
    return lambda count: len(
        Workflow("grow", loop(step, max_iterations=count), store=store).run({"history": []}).scope["history"]
    )


def growth(url: str) -> Growth:
    def say(ctx: Context) -> None:
        ctx.scope.append("history", text(LARGE))

    return _growing(url, say)


def growth_by_copy(url: str) -> Growth:
    return _growing(url, agent(lambda history: [*history, text(LARGE)], output_key="history"))
