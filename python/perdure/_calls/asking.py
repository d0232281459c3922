"""Matches a call of `ctx.ask` to a question that was asked earlier, and returns its answer or pauses."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from .. import _core
from .._base.errors import InvalidAnswer, InvalidArgument, QuestionExpired, UnstorableValue
from .._base.escaping import printable
from .._base.log import log
from .._runs.drafts import QuestionDraft
from .._values import decode, encode
from .._values.encoding import earlier_form
from .call import Call

_UNORDERED = ("enum", "required", "anyOf", "oneOf")
_MOST_REPEATS = 100_000


def answer_to(
    call: Call,
    question: QuestionDraft,
    read: Callable[[_core.Blob], Any],
    timeout: int | None,
    accepts_changes: bool,
) -> Any:
    """Returns the answer to the question, or its default once it has expired. Raises `Pause` while it is open.

    `read` turns the stored answer into the result. If it raises `InvalidAnswer`, the question opens again.
    """
    earlier, default = call.task.questions(question.name or ""), question.form.default
    found = next((asked for asked in reversed(earlier) if not _difference(call, asked, question)), None)
    if found is None and accepts_changes and earlier:
        found = earlier[-1]
    if found is None:
        if earlier and earlier[-1]["id"] not in call.pauses.questions_met:
            _report_change(call, earlier[-1], question)
        raise call.pauses.pause((question, timeout, None))
    count = call.pauses.questions_met[found["id"]] = call.pauses.questions_met.get(found["id"], 0) + 1
    if count > _MOST_REPEATS:
        raise InvalidArgument(
            f"{call.task.path!r} has come to {found['id']!r} {_MOST_REPEATS:,} times, and gets the same answer each "
            "time; to ask again, give the question another id or prompt"
        )
    if "answer" in found:
        try:
            return read(found["answer"])
        except InvalidAnswer as error:
            rejection = found["id"], printable(str(error))
        raise call.pauses.pause((question, timeout, rejection))
    if "expiry" not in found:
        raise call.pauses.pause(found["id"])
    if default is None:
        expired = QuestionExpired(found["expiry"])
        vars(expired)["_question"] = found["id"]
        raise expired
    return call.decode(default)


def _difference(call: Call, asked: dict[str, Any], question: QuestionDraft) -> str | None:
    """Names the part in which two questions differ, or returns None if a person would see the same."""
    prompt, data, schema = question.prompt, question.data, question.schema
    if asked["prompt"] != prompt:
        return "prompt"
    if asked["schema"] != schema and _normalised(json.loads(asked["schema"])) != _normalised(json.loads(schema)):
        return "answer type"
    before, now = dict(asked["data"]), dict(data)
    is_same = before.keys() == now.keys() and all(_is_same(call, before[key], now[key]) for key in now)
    return None if is_same else "data"


def _is_same(call: Call, before: _core.Blob, now: _core.Blob) -> bool:
    classes = call.workflow.classes
    try:
        # An earlier version of Perdure or of a class may have stored the same value in another form.
        return (
            before.canonical() == now.canonical()
            or encode(decode(before, classes), "data").canonical() == now.canonical()
            or earlier_form(before, classes).canonical() == earlier_form(now, classes).canonical()
        )
    except UnstorableValue:
        return False


def _normalised(schema: Any, keyword: str = "") -> str:
    """The schema as text that does not depend on the order of its choices.

    Choices that were made from a set have another order in each process.
    """
    if isinstance(schema, dict):
        return str(sorted((key, _normalised(value, key)) for key, value in schema.items()))
    if isinstance(schema, list):
        items = [_normalised(item) for item in schema]
        return str(sorted(items) if keyword in _UNORDERED else items)
    return json.dumps(schema)


def _report_change(call: Call, asked: dict[str, Any], question: QuestionDraft) -> None:
    log(
        "WARNING",
        f"run {call.task.run_id!r} asks {asked['id']!r} again, because its {_difference(call, asked, question)} has "
        'changed. If that differs on each entry, work it out in ctx.once, or pass if_changed="accept"',
    )
