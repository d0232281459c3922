"""Voting: asks one voter after another, and stops once a choice has a majority. One voter is a person."""

from collections import Counter
from typing import Literal

from perdure import Done, MemoryStore, Planner, Step, Turn, Workflow, human

INPUTS = {"post": "Cheap watches, today only"}
Vote = Literal["keep", "remove"]


class Majority(Planner):
    """Its result is the choice of more than half of the voters, or None."""

    def plan(self, turn: Turn) -> Step | Done:
        for choice, count in Counter(vote for _, vote in turn.results).items():
            if count > len(self.steps) / 2:
                return Done(choice)
        return self.steps[turn.round] if turn.round < len(self.steps) else Done(None)


def by_words(post: str) -> Vote:
    return "remove" if "cheap" in post.lower() else "keep"


def by_links(post: str) -> Vote:
    return "remove" if "http" in post else "keep"


def build() -> Workflow:
    moderator = human("moderator", prompt="Keep or remove {post!r}?", answer_type=Vote)
    return Workflow("moderation", Majority(by_words, by_links, moderator, output_key="verdict"), store=MemoryStore())


if __name__ == "__main__":
    workflow = build()
    run = workflow.run(INPUTS)
    print(run.pending[0].prompt, "(this script answers 'remove')")
    run.pending[0].complete("remove")
    print(workflow.resume(run.id).output)
