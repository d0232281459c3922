"""A program written against a release's names, parameters, commands, flags and routes still finds them."""

import sys

import pytest

from upgrade import surface
from upgrade.interpreters import output_of

BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
BY_NAME = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")


def broken_calls(released, today):
    """The ways in which a call that fitted the released parameters would not fit today's."""
    if today is None:
        yield "it can no longer be called"
        return
    successors = {}
    for position, (name, kind, is_required) in enumerate(released):
        # Callers do not see the names of the other kinds.
        found = [index for index, each in enumerate(today) if (each[0] == name if kind in BY_NAME else each[1] == kind)]
        if kind == "POSITIONAL_ONLY":
            found = [position] * (position < len(today))
        if not found:
            yield f"{name} is gone"
            continue
        successors[found[0]] = is_required
        new_kind = today[found[0]][1]
        if kind in BY_POSITION and (new_kind not in BY_POSITION or found[0] != position):
            yield f"{name} is no longer at position {position}"
        elif kind == "VAR_POSITIONAL" and found[0] != position:
            yield f"*{name} no longer starts at position {position}"
        elif kind in BY_NAME and new_kind not in BY_NAME:
            yield f"{name} can no longer be given by name"
    for index, (name, _, is_required) in enumerate(today):
        if is_required and not successors.get(index):
            yield f"{name} has become required"


def test_nothing_public_has_gone(release):
    released, today = (output_of(python, "-m", "upgrade.surface") for python in (release.python, sys.executable))
    assert {"perdure.Workflow.run", "perdure.PendingResponse.id", "$ perdure prune --dry-run", "POST /"} < set(released)
    assert {"perdure.adapters.Recorder", "perdure.integrations.django.atomic"} < set(today)
    problems = [f"{name} is gone" for name in released if name not in today]
    for name, parameters in released.items():
        if parameters is not None and name in today:
            problems += [f"{name}: {problem}" for problem in broken_calls(parameters, today[name])]
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize(
    ("released", "today", "problems"),
    [
        (lambda a, /, b, *c, d, **e: 0, lambda x, b=1, *y, d=1, new=1, **z: 0, []),
        (lambda a, *, b: 0, lambda a, new=1, b=1: 0, []),
        (lambda a, b=1: 0, lambda a, **rest: 0, ["b is gone"]),
        (lambda a, /: 0, lambda: 0, ["a is gone"]),
        (lambda **options: 0, lambda: 0, ["options is gone"]),
        (lambda a=1: 0, lambda new=1, a=1: 0, ["a is no longer at position 0"]),
        (lambda a: 0, lambda *, a: 0, ["a is no longer at position 0"]),
        (lambda *steps: 0, lambda new=1, *steps: 0, ["*steps no longer starts at position 0"]),
        (lambda a: 0, lambda a, /: 0, ["a can no longer be given by name"]),
        (lambda a=1: 0, lambda a, *, new: 0, ["a has become required", "new has become required"]),
    ],
)
def test_changes_that_break_a_call_are_told_from_those_that_do_not(released, today, problems):
    assert list(broken_calls(surface.parameters(released), surface.parameters(today))) == problems
