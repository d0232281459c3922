"""The answers that a crash test gives."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from .._base import checks
from .._base.checks import Duration
from .._base.errors import InvalidArgument
from .._base.public import public
from .._runs.questions import PendingResponse


@public
class Timeout(enum.Enum):
    """The type of `TIMEOUT`, the answer that lets a question's deadline pass."""

    TIMEOUT = "TIMEOUT"

    def __repr__(self) -> str:
        return "perdure.testing.TIMEOUT"

    def __reduce_ex__(self, protocol: object) -> str:  # type: ignore[override, unused-ignore]
        # The class is not exported, so pickle finds its member by that member's own name.
        return "TIMEOUT"


#: Give this as an answer to have nobody answer, so that the question's deadline passes.
TIMEOUT = Timeout.TIMEOUT


@public
@dataclass(frozen=True)
class Answer:
    """An answer with a name or a delay, for the `answers` of `check_recovery`. A list of them is given in its order.

    Args:
        value: The answer.
        by: Who gives it. Under a quorum, one without a name is given by as many people as are needed.
        after: How long after the question was asked, in seconds or as a timedelta. Its `meanwhile=` runs until then.

    Raises:
        InvalidArgument: `by` or `after` cannot be used.
    """

    value: Any
    by: str | None = None
    after: Duration = 0

    def __post_init__(self) -> None:
        checks.optional_text("by", self.by)
        checks.millis("after", self.after)


def give_answers(question: PendingResponse, answers: Mapping[str, Any], now: datetime) -> datetime | None:
    """Gives the answers that are due. Returns when the question next needs attention, or None if it is answered."""
    assert question.asked_at
    id = next((id for id in (question.id, question.id.partition("[")[0]) if id in answers), None)
    if id is None or question.rejected:
        problem = f"its answer was rejected: {question.rejected}" if id else "answers= has no such key"
        raise InvalidArgument(f"the run asks {question.id!r} ({question.prompt!r:.100}), but {problem}")
    for answer in _listed(answers[id]):
        if answer.value is TIMEOUT:
            break
        due = question.asked_at + timedelta(milliseconds=checks.millis("after", answer.after))
        if answer.after and due > now:
            return due
        is_named = answer.by or question.quorum == 1
        for name in [answer.by] if is_named else [f"person {number + 1}" for number in range(question.quorum)]:
            question.complete(answer.value, name)
        if not _is_still_open(question):
            return None
    if question.deadline is None:
        raise InvalidArgument(
            f"{question.id!r} has no timeout=, so TIMEOUT would never come; give it an answer"
            if question.quorum == 1
            else f"{question.id!r} has no timeout=, and too few of its answers agree; it needs {question.quorum}"
        )
    return question.deadline


def _listed(given: Any) -> list[Answer]:
    if isinstance(given, list | tuple) and any(isinstance(each, Answer) for each in given):
        return [each if isinstance(each, Answer) else Answer(each) for each in given]
    return [given if isinstance(given, Answer) else Answer(given)]


def _is_still_open(question: PendingResponse) -> bool:
    store: Any = question._bound_store()
    return question.quorum > 1 and question in store.get(question.run_id).pending
