"""Turns an answer, an event or a cancellation into the action that Rust records in a run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _core
from .._base.checks import optional_text, text
from .._base.errors import InvalidAnswer, UnstorableValue
from .._base.escaping import printable
from .._values import encode


def answer_action(pending_id: str, value: Any, by: str | None) -> _core.Action:
    """Encodes an answer both as it is and as JSON-shaped data, since only the question says which form counts.

    A form that cannot be made is replaced by the reason, which Rust reports if that form is the one that counts.
    """
    from .._answers import to_plain

    def form(convert: Callable[[Any], Any]) -> _core.Blob | str:
        try:
            return encode(convert(value), pending_id)
        except (InvalidAnswer, UnstorableValue) as error:
            return printable(str(error).rstrip("."))

    return _core.Action.answer(
        text("pending_id", pending_id), form(lambda v: v), form(to_plain), optional_text("by", by)
    )


def event_action(event: str, value: Any, key: str | None) -> _core.Action:
    return _core.Action.send(text("event", event), encode(value, event), optional_text("key", key))


def cancel_action(by: str | None, reason: str | None) -> _core.Action:
    return _core.Action.cancel(optional_text("by", by), optional_text("reason", reason))
