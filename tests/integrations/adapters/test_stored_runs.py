"""The runs of other libraries' agents that version 0.2.0 stored go on without repeating a call."""

import shutil
from pathlib import Path

import pytest

from formats import adapter_flows
from integrations.adapters.frameworks import told
from perdure import SqlStore


@pytest.mark.parametrize("kind", adapter_flows.FRAMEWORKS)
def test_a_run_goes_on_from_its_approval(kind, server, tmp_path):
    server.script("Refunded.")
    with SqlStore(shutil.copy(Path(adapter_flows.__file__).with_name("format-2-adapters.sqlite"), tmp_path)) as store:
        workflow = adapter_flows.build(framework := kind(server), store, ran := [])
        (question,) = store.get(kind.__name__).pending
        assert workflow.resume(kind.__name__).pending == [question]
        question.complete(True)
        assert framework.text(workflow.resume(kind.__name__).output) == "Refunded."
    assert (ran, told(server), len(server.requests)) == (["refund"], ["a kettle", "paid 40"], 1)
