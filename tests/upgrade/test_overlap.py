"""During a deploy, a release still lists and answers the runs that today's code writes."""

import asyncio
from contextlib import suppress

from perdure import SqlStore, Workflow
from upgrade.interpreters import output_of

ANSWER_ONE = """
import json, sys
from perdure import SqlStore
store = SqlStore(sys.argv[1])
store.pending()[-1].complete("old")
print(json.dumps([run.id for run in store.runs()]))
"""


def test_a_release_answers_one_of_several_open_questions(release, tmp_path):
    async def step(ctx):
        async def ask(id):
            return ctx.ask(id, "?")

        with suppress(ValueError):
            await ctx.aonce("fails", int, "many")
        return await asyncio.gather(ask("a"), ask("b"))

    with SqlStore(tmp_path / "runs.db") as store:
        workflow = Workflow("w", step, store=store)
        workflow.run(run_id="r")
        assert output_of(release.python, "-c", ANSWER_ONE, tmp_path / "runs.db") == ["r"]
        workflow.resume("r")
        (question,) = store.pending()
        question.complete("new")
        assert workflow.resume("r").output == ["new", "old"]
