"""What the adapters' `durable` functions have in common."""

import re
from collections.abc import Mapping
from typing import Any

from perdure import InvalidArgument


def check_type(given: object, expected: type, what: str) -> None:
    if not isinstance(given, expected):
        kind = f"{type(given).__module__}.{type(given).__qualname__}"
        raise InvalidArgument(f"durable() takes {what}, not a {kind}")


def step_name(agent_name: str | None) -> str:
    """The agent's name, without the characters that a step's path uses."""
    return re.sub(r"[^\w-]+", "_", agent_name or "").strip("_") or "agent"


def refuse_options(options: Mapping[str, Any], reasons: Mapping[str, str]) -> None:
    for name, reason in reasons.items():
        if options.get(name) is not None:
            raise InvalidArgument(f"run_options= cannot have {name!r}: {reason}")
