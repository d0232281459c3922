"""During a deploy, a release still lists and answers the runs that today's code writes."""

import asyncio
import subprocess
from contextlib import suppress
from subprocess import PIPE

from perdure import SqlStore, Workflow, agent, human, loop
from support.databases import execute
from upgrade.interpreters import output_of

ANSWER_ONE = """
import json, sys
from perdure import SqlStore
store = SqlStore(sys.argv[1])
store.pending()[-1].complete("old")
print(json.dumps([run.id for run in store.runs()]))
"""

ANSWER_ALL = """
import json, sys
from perdure import SqlStore, StoreError
store, outcomes = SqlStore(sys.argv[1]), {}
for run_id in ("patched", "plain"):
    try:
        store.complete(run_id, "ok", "old")
    except StoreError as error:
        outcomes[run_id] = str(error)
print(json.dumps(outcomes))
"""
THROUGH_THE_UPGRADE = """
import sys
from perdure import SqlStore, Workflow, human, loop
store = SqlStore(sys.argv[1])
steps = loop(lambda: 1, max_iterations=70), human("ok", prompt="?"), human("more", prompt="?")
workflow = Workflow("w", *steps, store=store)
print(workflow.run(run_id="r").status, flush=True)
input()
workflow.resume("r").pending[0].complete("old")
SqlStore(sys.argv[1]).delete("deleted")
print(workflow.resume("r").status)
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


def test_a_release_refuses_only_the_runs_that_hold_a_patch(release, tmp_path):
    with SqlStore(tmp_path / "runs.db") as store:
        grow = agent(lambda text: text + "!", output_key="text")
        workflow = Workflow("w", grow, human("ok", prompt="?"), store=store)
        workflow.run({"text": "long" * 1000}, run_id="patched")
        workflow.run({"text": "short"}, run_id="plain")
        before = store.load("patched", 0)
        refusals = output_of(release.python, "-c", ANSWER_ALL, tmp_path / "runs.db")
        assert list(refusals) == ["patched"] and "format 2, from a newer Perdure" in refusals["patched"]
        assert store.load("patched", 0) == before
        store.complete("patched", "ok", "new")
        assert [workflow.resume(run_id).output for run_id in ("patched", "plain")] == ["new", "old"]


def long_run(store):
    return Workflow(
        "w", loop(lambda: 1, max_iterations=70), human("ok", prompt="?"), human("more", prompt="?"), store=store
    )


def test_a_release_goes_on_through_the_upgrade_of_the_tables(release, store_url, caplog):
    with subprocess.Popen([release.python, "-c", THROUGH_THE_UPGRADE, store_url], stdin=PIPE, stdout=PIPE) as old:
        assert old.stdout.readline() == b"waiting\n"
        with SqlStore(store_url, create_tables=False) as store:
            assert [run.status for run in store.runs()] == ["waiting"] and "schema_sql()" in caplog.text
            execute(store_url, *store.schema_sql().split(";\n")[:-1])
        with SqlStore(store_url, create_tables=False) as store:
            long_run(store).run(run_id="deleted")
            store.complete("r", "ok", "new")
            assert len(execute(store_url, "select run from perdure_snapshots")) == 2
            assert old.communicate(b"\n")[0] == b"completed\n"
            assert len(execute(store_url, "select run from perdure_snapshots")) == 1
            assert [(run.id, run.scope["ok"], run.output) for run in store.runs()] == [("r", "new", "old")]
