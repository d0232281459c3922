"""Who is looking at the pages, and what they may do."""

from collections.abc import Mapping
from dataclasses import dataclass

from .._base import checks
from .._base.errors import InvalidArgument
from .._base.public import public


@public
@dataclass(frozen=True)
class Viewer:
    """A person whom `authorize=` lets in.

    Args:
        name: The name that is kept with their answers and cancellations. A quorum tells people apart by it, so it has
            to be unique.
        labels: The labels that a run must have, all with these values, for them to reach it. With None, or none, they
            reach every run.
        can_answer: Whether they may answer questions.
        can_operate: Whether they may cancel and retry runs.

    Raises:
        InvalidArgument: An argument cannot be used.
    """

    name: str
    labels: Mapping[str, str] | None = None
    can_answer: bool = True
    can_operate: bool = False

    def __post_init__(self) -> None:
        if not checks.text("a viewer's name", self.name).strip():
            raise InvalidArgument("a viewer's name must not be blank")
        checks.labels(self.labels)
        checks.flag("can_answer", self.can_answer)
        checks.flag("can_operate", self.can_operate)
