"""The answers to a tool's approval that say more than yes or no."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._base.errors import InvalidArgument
from .._base.public import public


@public
@dataclass(frozen=True)
class Approve:
    """Lets a tool be called, perhaps with other arguments than the model's. Without arguments it is the same as `True`.

    Args:
        arguments: All the arguments of the call, in place of the model's. They are checked like the model's, and the
            model is told of the change. To change one, write `question.data["arguments"] | {"amount": 20}`.

    Raises:
        InvalidArgument: `arguments` is not a dict.
    """

    arguments: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.arguments, Mapping | None):
            raise InvalidArgument(f"Approve takes a dict of the tool's arguments, not {self.arguments!r:.100}")

    @property
    def note(self) -> str:
        """What the model is told before the call's result. It is empty if the arguments are the model's."""
        import json

        if self.arguments is None:
            return ""
        arguments = json.dumps(self.arguments, ensure_ascii=False, default=str)
        return f"A person changed the arguments of this call to {arguments}. This is its result with those:"


@public
@dataclass(frozen=True)
class Reject:
    """Declines a tool's call. Without a reason it is the same as `False`, and it is always false in a condition.

    Args:
        reason: What the model is told.

    Raises:
        InvalidArgument: `reason` is not a string.
    """

    reason: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.reason, str):
            raise InvalidArgument(f"Reject takes its reason as text, not {self.reason!r:.100}")

    def __bool__(self) -> bool:
        return False

    @property
    def note(self) -> str:
        """What the model is told in place of the call's result."""
        advice = f"Their reason: {self.reason}" if self.reason else "Do not try it again."
        return f"A person declined this call. {advice}"


def decision_of(stored: Any) -> Approve | Reject:
    """Reads the recorded answer of an approval, which is a bool, or the fields of one of the two classes."""
    if isinstance(stored, Mapping):
        return Approve(stored["arguments"]) if "arguments" in stored else Reject(stored["reason"])
    return Approve() if stored is True else Reject()
