"""Keeps a person's answer from counting, under a supervisor, for values that have changed since it was given.

A gate is a `human` step, and its shown keys are those whose values its question puts before the person.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from itertools import takewhile

from .._base.errors import InvalidAnswer
from .._calls.call import Call
from .._planners.rounds import Round
from .._steps.human import Human
from .._steps.step import Step
from .._values import encode
from .asking import Messages
from .history import completed_before


def subtree(step: Step) -> Iterator[Step]:
    """Yields the step and all those inside it whose writes reach its scope."""
    yield step
    for _, child in () if step._has_meanwhile else step._children:
        yield from subtree(child)


def _digest_of_shown(call: Call, gate: Human) -> str:
    """A digest of the values that the gate puts before a person."""
    values = [call.scope.get(key) for key in gate.shown_keys]
    return hashlib.sha256(repr(encode(values, "shown").canonical()).encode()).hexdigest()


def _answered_gates(call: Call, steps: Iterable[Step]) -> list[Human]:
    return [step for step in steps if isinstance(step, Human) and step.output_key in call.scope]


def _void_answer(call: Call, gate: Human) -> None:
    for key in filter(None, (gate.output_key, gate._settings["by_key"])):
        call.scope.pop(key, None)


async def _outdated_gates(call: Call, step: Step | None) -> list[Human]:
    """Finds the gates in this step whose shown values the step changed after they were answered."""
    gates = _answered_gates(call, subtree(step)) if step and step._kind != "human" else []
    history = completed_before(call, await call.load_run()) if gates else []

    def is_outdated(gate: Human) -> bool:
        later = takewhile(lambda record: gate.output_key not in record.writes, reversed(history))
        return any(key in record.writes or key in record.deleted for record in later for key in gate.shown_keys)

    return list(filter(is_outdated, gates))


def void_answers_about(call: Call, step: Step, changed: set[str]) -> None:
    """Removes the answers about keys that the model changes. Raises `InvalidAnswer` unless `step` asks them again."""
    gates = _answered_gates(call, call.workflow.steps)
    outdated = [gate for gate in gates if changed.intersection(gate.shown_keys)]
    asked_again = {gate.output_key for gate in _answered_gates(call, subtree(step))}
    for gate in outdated:
        if gate.output_key not in asked_again:
            key = min(changed.intersection(gate.shown_keys))
            raise InvalidAnswer(f"A person has answered about {key!r}, so you cannot change it.")
    for gate in outdated:
        _void_answer(call, gate)


def digests_of_answered(call: Call, supervisor: Step, step: Step) -> dict[str | None, str]:
    """A digest of what each answered gate showed, except for the gates that the step may ask again."""
    asked_again = {gate.output_key for gate in _answered_gates(call, subtree(step))}
    gates = _answered_gates(call, subtree(supervisor))
    return {gate.name: _digest_of_shown(call, gate) for gate in gates if gate.output_key not in asked_again}


async def drop_outdated_answers(call: Call, supervisor: Step, last: Round) -> Messages:
    """Removes each answer whose gate's values have changed, and returns messages that tell the model.

    An approval of one draft must not pass for an approval of the next.
    """
    notes: Messages = []
    before = last.memo.get("shown", {})
    outdated = [gate for step, _ in last.results for gate in await _outdated_gates(call, step)]
    for gate in _answered_gates(call, subtree(supervisor)):
        if gate in outdated or (gate.name in before and before[gate.name] != _digest_of_shown(call, gate)):
            _void_answer(call, gate)
            notes.append({"role": "user", "content": f"What {gate.name} showed has changed, so its answer is void."})
    return notes
