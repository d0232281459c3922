"""The example notebook, on real kernels."""

import json
from collections import Counter
from pathlib import Path

import nbclient
import nbformat
import pytest
from nbclient.exceptions import DeadKernelError

from perdure import SqlStore
from support.processes import PATIENCE

# This cell follows the stand-in models, and writes down each request before it is answered.
SPY = """
def spied(model, log):
    def spy(messages):
        with open(log, "a") as file:
            file.write(json.dumps(messages) + "\\n")
        return model(messages)
    return spy

labelling_model, sql_model = spied(labelling_model, "labels.log"), spied(sql_model, "sql.log")
"""
IDS, TOO_LONG = set(range(1001, 1101)), {1010, 1040, 1070, 1100}


def test_a_frame_is_labelled_across_a_kill_mended_checked_and_queried(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(Path(__file__).parent.parent / "examples/reviews.ipynb", 4)
    models = next(at for at, cell in enumerate(notebook.cells) if "def sql_model" in cell.source)
    notebook.cells.insert(models + 1, nbformat.v4.new_code_cell(SPY))

    def run_all():
        nbclient.NotebookClient(notebook, timeout=PATIENCE, resources={"metadata": {"path": tmp_path}}).execute()

    def requests(log):
        lines = (tmp_path / log).read_text().splitlines()
        (tmp_path / log).unlink()
        return [json.loads(line) for line in lines]

    def shown(source, form="text/html"):
        (cell,) = (cell for cell in notebook.cells if cell.cell_type == "code" and source in cell.source)
        return cell.outputs[-1].data[form]

    with pytest.raises(DeadKernelError):
        run_all()
    (tmp_path / "labels.log").unlink()
    with SqlStore(tmp_path / "reviews.db") as store:
        before = {item.index_label: item.status for item in store.get("week-1").items("label_all")}
    counts = Counter(before.values())
    assert counts["completed"] > 25 and counts["pending"] > 25
    # A failure that was recorded just before the kill is not tried again either.
    left = {id for id in IDS if before[id] == "pending"}

    run_all()
    prompts = [messages[-1]["content"] for messages in requests("labels.log")]
    asked = [int(prompt.split()[2].rstrip(":")) for prompt in prompts]
    assert sorted(asked[: len(left)]) == sorted(left)
    assert sorted(asked[len(left) :]) == sorted(TOO_LONG)
    assert "Label review 1081: " in prompts
    assert f"{counts['completed']} of 100, {counts['failed']} failed;" in shown('store.get("week-1")')
    assert shown("run = labelling.run", "text/plain").startswith("<Items of 'label_all': 96 of 100, 4 failed;")

    with SqlStore(tmp_path / "reviews.db") as store:
        checked = store.get("week-1-check")
        assert [record.by for record in checked.history if record.status == "answered"] == ["notebook"] * 6
        assert {1006, 1031, 1056, 1081} <= {item.index_label for item in checked.items("for_each:topic")}

    first, follow_up = (str(messages) for messages in requests("sql.log"))
    assert "How many reviews" in first and "How many reviews" in follow_up and "one star" in follow_up
    # The reviews without a text were labelled "other", until they were checked.
    assert "quality" in shown("by_topic =") and "other" not in shown("by_topic =")
    assert "stars = 1" in shown("history=")
