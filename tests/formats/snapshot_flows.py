"""The workflow behind the fixture that has a snapshot.

    PYTHONPATH=tests python -m formats.snapshot_flows tests/formats/NAME.sqlite

writes a new fixture. Never rewrite one that has been released.
"""

import sys

from formats.flows import writing
from perdure import Workflow, agent, for_each, human, loop, parallel, sequence, wait_for

NOTES = 70


def build(store):
    ask = human("ok", prompt="How many?", answer_type=int, show=["item"])
    more = agent(lambda item, ctx: ctx.once("more", lambda: item + 10), name="more", output_key="more")
    item = sequence(
        parallel(ask, more, name="both"), agent(lambda ok, more: ok + more, name="add", compensate=lambda: None)
    )
    note = wait_for("note", output_key="note"), agent(lambda note, ctx: ctx.scope.append("notes", note), name="keep")
    branches = for_each("items", item, output_key="sums"), loop(*note, max_iterations=NOTES)
    return Workflow("w", parallel(*branches), store=store)


if __name__ == "__main__":
    with writing(sys.argv[1]) as store:
        build(store).run({"items": [0, 1, 2]}, run_id="r")
        store.complete("r", "ok[1]", 7)
        for number in range(NOTES):
            store.send("r", "note", number, key=str(number))
            if number < 10:
                build(store).resume("r")
