"""The workflow behind the fixture whose `for_each` has an `index_key`.

    PYTHONPATH=tests python -m formats.index_flows tests/formats/NAME.sqlite

writes a new fixture. Never rewrite one that has been released.
"""

import sys

from formats.flows import writing
from perdure import Workflow, agent, for_each, human


def build(store):
    steps = [human("ok", prompt="{item}?"), agent(lambda label, item, ok: [label, item, ok], name="row")]
    return Workflow("w", for_each("rows", steps, index_key="label", name="each"), store=store)


if __name__ == "__main__":
    with writing(sys.argv[1]) as store:
        build(store).run({"rows": ["a", "b"]}, run_id="r")
