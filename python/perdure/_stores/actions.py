"""Turns an event or a cancellation into the action that Rust records in a run."""

from __future__ import annotations

from typing import Any

from .. import _core
from .._base.checks import optional_text, text
from .._values import encode


def event_action(event: str, value: Any, key: str | None) -> _core.Action:
    return _core.Action.send(text("event", event), encode(value, event), optional_text("key", key))


def cancel_action(by: str | None, reason: str | None) -> _core.Action:
    return _core.Action.cancel(optional_text("by", by), optional_text("reason", reason))
