"""A debate: the speakers take turns until they agree. If they have not after three rounds, a person rules."""

from perdure import Done, MemoryStore, Planner, Step, Turn, Workflow, human

INPUTS = {"asking": 100}


class Debate(Planner):
    """The last step is the judge. The others speak, and can read the `transcript` of earlier rounds."""

    rounds = 3

    def plan(self, turn: Turn) -> list[Step] | Step | Done:
        *speakers, judge = self.steps
        if turn.state.get("is_with_judge"):
            return Done(turn.results[-1][1])
        turn.scope["transcript"] = turn.results
        positions = [position for _, position in turn.results[-len(speakers) :]]
        if positions and all(position == positions[0] for position in positions):
            return Done(positions[0])
        turn.state["is_with_judge"] = turn.round == self.rounds
        return judge if turn.state["is_with_judge"] else speakers


def seller(asking: int, transcript: list[tuple[str, int]]) -> int:
    return asking - 5 * len(transcript)


def buyer(transcript: list[tuple[str, int]]) -> int:
    return 40 + 5 * len(transcript)


def build() -> Workflow:
    judge = human("ruling", prompt="No agreement after {transcript}. What is the price?", answer_type=int)
    return Workflow("haggle", Debate(seller, buyer, judge, output_key="price"), store=MemoryStore())


if __name__ == "__main__":
    workflow = build()
    run = workflow.run(INPUTS)
    print(run.pending[0].prompt, "(this script answers 70)")
    run.pending[0].complete(70)
    print(workflow.resume(run.id).output)
