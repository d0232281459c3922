"""Follows the tutorial word for word: writes its files, types its commands and compares what they print."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.manual import TUTORIAL, blocks

INSTRUCTION = re.compile(r"(Create|Replace all of|Add this to the end of) `(\w+\.py)`:")


def edit(folder, block):
    instruction = INSTRUCTION.fullmatch(block.lead)
    assert instruction, f"the line before a Python block must say where the block goes, but it is {block.lead!r}"
    action, path = instruction[1], folder / instruction[2]
    assert path.exists() == (action != "Create"), block.lead
    path.write_text(f"{path.read_text()}\n\n{block.text}" if action.startswith("Add") else block.text)


def type_command(folder, command):
    """Returns what a terminal would show."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PERDURE_", "PYTEST_"))}
    environment |= {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        # A terminal shows each line at once, so a kill loses none.
        "PYTHONUNBUFFERED": "1",
        # The reader has none of the other pytest plugins that are installed here.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "perdure.testing._plugin",
    }
    done = subprocess.run(
        ["sh", "-c", f"exec env {command}"],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    # Shells word their report of a kill differently, so this one is replaced by the command and reports nothing.
    return done.stdout + ("Killed\n" if done.returncode == -signal.SIGKILL else "")


def matches(shown, printed):
    """Compares output in which `...` stands for part of a line or, on a line of its own, for whole lines."""
    lines = [
        r"(?:.*\n)+" if line == "..." else ".+".join(map(re.escape, line.split("..."))) + r"\n"
        for line in shown.splitlines()
    ]
    return re.fullmatch("".join(lines), printed) is not None


def test_the_tutorial_works_as_written(tmp_path):
    install, *rest = blocks(TUTORIAL.read_text())
    assert "pip install" in install.text
    remaining = iter(rest)
    for block in remaining:
        if block.language == "python":
            edit(tmp_path, block)
            continue
        shown = next(remaining)
        assert (block.language, block.text.count("\n"), shown.language) == ("sh", 1, "text"), block.text
        printed = type_command(tmp_path, block.text)
        assert matches(shown.text, printed), f"{block.text}printed:\n{printed}\nbut the page shows:\n{shown.text}"
    assert "1 passed" in printed


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("a 1\nb\nc\n", True),
        ("a ...\nb\nc\n", True),
        ("...\nc\n", True),
        ("a ...\nc\n", False),
        ("a 1\nb\n", False),
        ("...\nb\n", False),
        ("a .\nb\nc\n", False),
    ],
)
def test_only_dots_stand_for_other_output(shown, expected):
    assert matches(shown, "a 1\nb\nc\n") is expected
