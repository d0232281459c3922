"""Assertions shared by the tests of values."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import perdure
from perdure._base.errors import UnstorableValue
from perdure._values import decode, encode


def round_trip(value):
    """What comes back, having checked that it is of the same type and would be stored as the same bytes."""
    blob = encode(value, "value")
    restored = decode(blob, strict=True)
    assert type(restored) is type(value)
    assert encode(restored, "value") == blob
    return restored


def canonical(value):
    return encode(value, "value").canonical()


def refusal(value, key="value"):
    with pytest.raises(UnstorableValue) as raised:
        encode(value, key)
    return str(raised.value)


def python(*arguments, cwd=None, **environment):
    """The output of another interpreter."""
    environment = os.environ | {"PYTHONPATH": str(Path(perdure.__file__).parent.parent)} | environment
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


RESUMING = """
import sys
from perdure import SqlStore, Workflow, agent, human

store = SqlStore("runs.db")
flow = Workflow("w", agent(make, output_key="value"), human("ok", prompt="?"), agent(check), store=store)
if sys.argv[1] == "start":
    assert flow.run(run_id="r").status == "waiting"
else:
    store.complete("r", "ok", True)
    print(flow.resume("r").status)
"""


def resume_elsewhere(folder, source, reader=None, **environment):
    """One process stores what the `make()` in `source` returns. A second, which runs `reader` if that is given,
    resumes the run and calls `check(value)`."""
    for phase, text in (("start", source), ("resume", reader or source)):
        (folder / "program.py").write_text(textwrap.dedent(text) + RESUMING)
        output = python("program.py", phase, cwd=folder, **environment)
    assert output == "completed"
