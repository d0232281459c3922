"""Describes what an `LlmAgent` was given, in text that is the same in every process."""

from __future__ import annotations

import contextlib
import json
import re
from typing import Any

from .._base.errors import PerdureError
from .._calls.call import Call
from .._calls.context import context_of
from .._models.clients import Client
from .._runtime.fingerprints import CHECKPOINT, fingerprint
from .._steps.tools import Tool


def agent_fingerprint(prompt: str, system: str, question: str, schema: Any, model: Any, tools: list[Tool]) -> bytes:
    return fingerprint(
        {
            "prompt": prompt,
            "system message": system,
            "question": question,
            "output type": _stable(schema),
            "model": _model_name(model),
            "model's settings": _stable(model._reply_settings if isinstance(model, Client) else {}),
            "tools": _stable(list(map(_tool_description, tools))),
        }
    )


async def record_if_changed(call: Call, now: bytes, at_start: bytes | None) -> None:
    """Records the fingerprint at an answer, since the model or the tools may have changed since the first round."""

    async def produce() -> bytes:
        return now

    if at_start not in (None, now):
        await context_of(call)._checkpoint(call.waiter, CHECKPOINT + now.hex(), produce)


def _model_name(model: Any) -> str:
    """A client's model, or else the name of a function or of its class."""
    function = getattr(model, "func", model)
    names = (getattr(function, attribute, None) for attribute in ("model", "__name__"))
    return next((name for name in names if isinstance(name, str)), type(function).__name__)


def _tool_description(tool: Tool) -> Any:
    """An MCP server's tools are not known without asking it, and its address may differ between processes."""
    if type(tool)._specs is Tool._specs:
        with contextlib.suppress(PerdureError):
            return tool._spec()
    return type(tool).__name__


def _stable(value: Any) -> str:
    """Leaves out what may differ between processes: order, addresses, computed defaults and a docstring's indent."""
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if key != "default" or isinstance(item, dict)}
        return "{" + ",".join(sorted(f"{key}:{_stable(item)}" for key, item in kept.items())) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(sorted(map(_stable, value))) + "]"
    if isinstance(value, str):
        return json.dumps(re.sub(r" at 0x[0-9a-fA-F]+", "", " ".join(value.split())))
    return repr(float(value) if type(value) is int and abs(value) < 2**53 else value)
