"""Goal-directed planning: works back from a wanted key, through each step's declared inputs and output."""

from perdure import Done, MemoryStore, Planner, Step, Turn, Workflow, agent, human

INPUTS = {"item": "lamp"}


class Goal(Planner):
    """Runs only the steps that its own `output_key` depends on."""

    def plan(self, turn: Turn) -> Step | Done:
        goal = str(self.output_key)
        return Done(turn.scope[goal]) if goal in turn.scope else self.next_towards(goal, turn)

    def next_towards(self, key: str, turn: Turn, wanted: tuple[str, ...] = ()) -> Step:
        step = next((step for step in self.steps if step.output_key == key), None)
        if step is None or key in wanted:
            raise LookupError(f"no chain of steps gives {key!r}")
        missing = [needed for needed in step.input_keys if needed not in turn.scope]
        return self.next_towards(missing[0], turn, (*wanted, key)) if missing else step


@agent(output_key="price")
def quote(item: str) -> int:
    return 10 * len(item)


@agent(output_key="advert")
def advertise(item: str) -> str:
    return f"Buy a {item}!"  # The goal does not need this, so it never runs.


@agent(output_key="order")
def buy(item: str, price: int, approved: bool) -> str:
    return f"ordered a {item} for {price}" if approved else "declined"


def build() -> Workflow:
    gate = human("approved", prompt="Pay {price}?", answer_type=bool)
    return Workflow("purchase", Goal(buy, advertise, gate, quote, output_key="order"), store=MemoryStore())


if __name__ == "__main__":
    workflow = build()
    run = workflow.run(INPUTS)
    print(run.pending[0].prompt, "(this script answers True)")
    run.pending[0].complete(True)
    print(workflow.resume(run.id).output)
