"""Exit codes."""

from __future__ import annotations

from .._base import errors
from .._runs.run import RunFailed

ERROR = 1
BAD_INPUT = 2
NOT_FOUND = 3
CONFLICT = 4
STORE = 5
RUN_FAILED = 6
INTERRUPTED = 130
BROKEN_PIPE = 141

_CLASSES: dict[int, tuple[type[Exception], ...]] = {
    BAD_INPUT: (errors.InvalidArgument, errors.InvalidAnswer, errors.UnstorableValue),
    NOT_FOUND: (errors.NoSuchRun, errors.NoSuchPending),
    CONFLICT: (
        errors.AlreadyAnswered,
        errors.QuestionExpired,
        errors.RunBusy,
        errors.RunConflict,
        errors.WorkflowChanged,
    ),
    STORE: (errors.StoreError,),
    RUN_FAILED: (RunFailed,),
}


def code_of(error: Exception) -> int:
    return next((code for code, classes in _CLASSES.items() if isinstance(error, classes)), ERROR)
