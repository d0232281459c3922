"""The workflow behind the fixtures of format 2, whose large value is stored as patches.

    PYTHONPATH=tests python -m formats.patch_flows tests/formats/NAME.sqlite tests/formats/NAME-encrypted.sqlite

writes new fixtures. Never rewrite one that has been released.
"""

import sys

from formats.flows import writing
from formats.llm_flows import KEYS
from perdure import Workflow, agent, human, loop

EDITS = 5


def inputs():
    return {"notes": {"count": 0, "lines": [f"line {n} " * 20 for n in range(22)], "tags": {}}}


def edited(notes, n):
    return {"count": 10**n, "lines": [*notes["lines"], f"edit {n}"], "tags": {f"tag {n}": n, **notes["tags"]}}


def build(store):
    return Workflow(
        "notes",
        loop(
            agent(lambda notes, ctx: edited(notes, ctx.iteration), name="edit", output_key="notes"),
            max_iterations=EDITS,
        ),
        human("ok", prompt="Go on?", answer_type=bool),
        agent(lambda notes: edited(notes, EDITS), name="finish", output_key="notes"),
        store=store,
    )


def write(path, **options):
    with writing(path, **options) as store:
        build(store).run(inputs(), run_id="waiting")
        store.fork("waiting", "edit[3]", new_id="fork")


if __name__ == "__main__":
    write(sys.argv[1])
    write(sys.argv[2], encryption_keys=KEYS)
