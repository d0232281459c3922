"""A blackboard: each agent fires once, as soon as its inputs are in the scope."""

from perdure import MemoryStore, Planner, Step, Turn, Workflow, agent, human

INPUTS = {"alert": "disk full on db1"}


class Blackboard(Planner):
    def plan(self, turn: Turn) -> list[Step] | None:
        fired = {name for name, _ in turn.results}
        idle = [step for step in self.steps if step.name not in fired]
        return [step for step in idle if all(key in turn.scope for key in step.input_keys)] or None


@agent(output_key="host")
def locate(alert: str) -> str:
    return alert.split()[-1]


@agent(output_key="remedy")
def diagnose(alert: str) -> str:
    return "rotate the logs" if "disk" in alert else "restart"


@agent(output_key="report")
def repair(host: str, remedy: str, approved: bool) -> str:
    return f"{host}: {remedy if approved else 'left alone'}"


def build() -> Workflow:
    gate = human("approved", prompt="On {host}, {remedy}?", answer_type=bool)
    return Workflow("incident", Blackboard(repair, gate, diagnose, locate), store=MemoryStore())


if __name__ == "__main__":
    workflow = build()
    run = workflow.run(INPUTS)
    print(run.pending[0].prompt, "(this script answers True)")
    run.pending[0].complete(True)
    print(workflow.resume(run.id).output)
