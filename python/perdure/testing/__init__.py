"""Tools for testing your own workflows and stores. `docs/testing.md` is the manual."""

from ._answers import TIMEOUT, Answer
from ._clock import Clock
from ._conformance import check_store
from ._context import make_context
from ._crashes import CrashPoint, crash_at
from ._models import ScriptedModel
from ._recovery import RecoveryReport, check_recovery

__all__ = [
    "TIMEOUT",
    "Answer",
    "Clock",
    "CrashPoint",
    "RecoveryReport",
    "ScriptedModel",
    "check_recovery",
    "check_store",
    "crash_at",
    "make_context",
]
