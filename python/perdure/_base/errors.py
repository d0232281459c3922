"""The errors that Perdure raises, except `RunFailed`, which is defined beside the `Run` that it holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .error_info import ErrorInfo
    from .retrievals import FailedQuery


class PerdureError(Exception):
    """The base of every Perdure error."""


class InvalidArgument(PerdureError, ValueError, TypeError):
    """A call was given something it cannot use."""


class InvalidWorkflow(InvalidArgument):
    """The steps do not form a workflow that can be recovered."""


class StoreError(PerdureError):
    """The store could not be reached, read or written."""


class NoSuchRun(PerdureError, LookupError):
    """The store has no run with this id."""


class RunConflict(PerdureError):
    """The id belongs to a run with other inputs, or of another workflow."""


class RunBusy(PerdureError):
    """Another owner holds the run."""


class WorkflowChanged(PerdureError):
    """The code no longer matches what a run has recorded."""


class MissingArgument(PerdureError):
    """A step needs a key that the scope does not have."""


class UnstorableValue(PerdureError):
    """A value would not come back as it went in, so it was not stored."""


class WriteConflict(PerdureError):
    """Two parallel branches set the same key."""


class LoopExhausted(PerdureError):
    """A loop reached `max_iterations` with `until` unmet."""


class NoMatchingCase(PerdureError):
    """A `switch` has no case for the selected value, and no default."""


class StepTimeout(PerdureError, TimeoutError):
    """An agent, or a wait for an event, ran past its timeout."""


class ContextRevoked(PerdureError):
    """The call that this context belongs to has ended, timed out or been cancelled."""


class TransactionError(PerdureError):
    """A connection cannot share a transaction with the store, or an agent ended that transaction itself."""


class TooManyRecoveries(PerdureError):
    """A run's owners kept dying without finishing a step."""


class WaitTimeout(PerdureError, TimeoutError):
    """`Run.wait` ran out of time. The run goes on."""


class InvalidAnswer(PerdureError, ValueError):
    """The answer does not fit the question, which stays open."""


class AlreadyAnswered(PerdureError):
    """The question already has another answer."""


class QuestionExpired(PerdureError):
    """The question's deadline has passed."""


class NoSuchPending(PerdureError, LookupError):
    """The run has no open question with this id."""


class ModelError(PerdureError):
    """A chat model gave no usable reply. `status` is the HTTP status, if there was one."""

    status: int | None = None

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ReplyCutOff(ModelError):
    """The model reached its token limit before it had finished."""


class ReplyRefused(ModelError):
    """The model, or its provider's filter, declined to answer."""


class InvalidReply(ModelError):
    """The model's replies kept failing their checks, however it was corrected."""


class BudgetExceeded(PerdureError):
    """The run has used its `token_budget`."""


class RoundsExhausted(PerdureError):
    """An agent with tools, a supervisor or a planner reached its cap without finishing."""


class ToolError(PerdureError):
    """Raise it in a tool to tell the model what went wrong, instead of failing the run."""


class QueryRefused(PerdureError):
    """The query is not one read-only query over visible tables, columns and functions."""


class QueryFailed(PerdureError):
    """The database could not run the query, or not within the timeout."""


class RetrievalFailed(PerdureError):
    """The model wrote no query that worked. `failures` has each query with its error."""

    def __init__(self, message: str, failures: Sequence[FailedQuery] = ()) -> None:
        super().__init__(message)
        self.failures = list(failures)


class CannotAnswer(RetrievalFailed):
    """The model says that the visible data cannot answer the question."""


class RecordedError(PerdureError):
    """Stands in for an exception that was raised in an earlier process; only its text was stored."""

    def __init__(self, info: ErrorInfo) -> None:
        super().__init__(info)
        self.info = info


def revive(info: ErrorInfo, live: BaseException | None) -> BaseException:
    """The exception that `info` records: itself if this process raised it, or else a new one in its place."""
    if live is not None and type(live).__name__ == info.type:
        return live
    cls = globals().get(info.type)
    if isinstance(cls, type) and issubclass(cls, PerdureError) and "__init__" not in vars(cls):
        return cls(info.message)
    return RecordedError(info)
