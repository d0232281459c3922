"""Records the answers to questions, one or many at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from .. import _core
from .._base.checks import optional_text, text
from .._base.errors import InvalidAnswer, InvalidArgument, NoSuchRun, UnstorableValue
from .._base.escaping import printable
from .._bridge import Waiter
from .._runs.approvals import Approve, Reject
from .._runs.protocols import RunStore
from .._values import encode
from .._values.missing import is_missing

#: A question's id, the answer as it is and as JSON-shaped data, who gives it, and its class if it is a decision.
EncodedAnswer: TypeAlias = tuple[str, "_core.Blob | str", "_core.Blob | str", "str | None", "str | None"]
_MOST_NAMED = 5


async def encoded_answer(
    store: RunStore, waiter: Waiter, run_id: str, pending_id: str, value: Any, by: str | None
) -> EncodedAnswer:
    """Encodes an answer both as it is and as JSON-shaped data, since only the question says which form counts.

    A form that cannot be made is replaced by the reason, which Rust reports if that form is the one that counts.
    """
    from .._answers import to_plain

    def form(convert: Callable[[Any], Any]) -> _core.Blob | str:
        try:
            return encode(convert(value), pending_id)
        except (InvalidAnswer, UnstorableValue) as error:
            return printable(str(error).rstrip("."))

    pending_id, by = text("pending_id", pending_id), optional_text("by", by)
    if isinstance(value, Approve) and value.arguments:
        value = await _read_like_a_model(store, waiter, text("run_id", run_id), pending_id, value)
    decision = "Approve" if isinstance(value, Approve) else "Reject" if isinstance(value, Reject) else None
    return pending_id, form(lambda v: v), form(to_plain), by, decision


async def _read_like_a_model(store: RunStore, waiter: Waiter, run_id: str, pending_id: str, given: Approve) -> Approve:
    """Corrects arguments as a model's are corrected, such as "2" for an integer. Recording reports any other fault."""
    import json

    from .._answers import read_leniently, to_plain

    def checked(arguments: Any) -> Approve:
        if problem := _core.schema_problem(schema, encode(arguments, pending_id)):
            raise InvalidAnswer(problem)
        return Approve(arguments)

    try:
        question = (await store._call(waiter, _core.StoreClient.overview, run_id)).question(pending_id)
        schema = question and question["arguments_schema"]
        return read_leniently(checked, to_plain(given.arguments), json.loads(schema)) if schema else given
    except (InvalidAnswer, NoSuchRun, UnstorableValue):
        return given


async def answer_many(store: RunStore, waiter: Waiter, answers: Iterable[Any], by: str | None) -> None:
    encoded = []
    for run_id, pending_id, value in _triples(answers):
        encoded.append((text("run_id", run_id), await encoded_answer(store, waiter, run_id, pending_id, value, by)))
    has_passed, refusals = await store._call(waiter, _core.StoreClient.answer_many, encoded)
    if not refusals:
        return
    (_, error), *others = refusals
    named = ", ".join(repr(run_id) for run_id, _ in others[:_MOST_NAMED]) + ", ..." * (len(others) > _MOST_NAMED)
    more = f" The answers of {len(others)} more runs were not taken either: {named}." if others else ""
    outcome = "The other runs' answers were recorded" if has_passed else "No answer was recorded"
    raise type(error)(f"{str(error).rstrip('.')}.{more} {outcome}; giving an answer again does no harm.")


def _triples(answers: Any) -> list[tuple[Any, ...]]:
    # Iterating over a dict or a frame would give its keys.
    is_listed = (
        isinstance(answers, Iterable) and not isinstance(answers, str | Mapping) and not hasattr(answers, "columns")
    )
    rows = list(answers) if is_listed else [answers]
    for row in rows:
        if not (isinstance(row, tuple | list) and len(row) == 3):
            raise InvalidArgument(
                f"complete_many takes (run_id, id, value) triples, not {row!r:.100}; from a frame, give "
                'zip(frame["run_id"], frame["id"], frame["answer"])'
            )
        if is_missing(row[2]):
            raise InvalidAnswer(
                f"the answer to {row[1]!r} of run {row[0]!r} is an empty cell; fill it in, or leave such rows out with "
                'frame.dropna(subset="answer"). No answer was recorded.'
            )
    return rows
