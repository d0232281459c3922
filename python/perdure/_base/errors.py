"""The errors that Perdure raises, except `RunFailed`, which is defined beside the `Run` that it holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .public import public

if TYPE_CHECKING:
    from .error_info import ErrorInfo
    from .retrievals import FailedQuery


@public
class PerdureError(Exception):
    """The base of every Perdure error."""


@public
class InvalidArgument(PerdureError, ValueError, TypeError):
    """A call was given something it cannot use."""


@public
class InvalidWorkflow(InvalidArgument):
    """The steps do not form a workflow that can be recovered."""


@public
class StoreError(PerdureError):
    """The store could not be reached, read or written."""


@public
class NoSuchRun(PerdureError, LookupError):
    """The store has no run with this id."""


@public
class RunConflict(PerdureError):
    """The id belongs to a run with other inputs, or of another workflow."""


@public
class RunBusy(PerdureError):
    """Another owner holds the run."""


@public
class WorkflowChanged(PerdureError):
    """The code no longer matches what a run has recorded."""


@public
class MissingArgument(PerdureError):
    """A step needs a key that the scope does not have."""


@public
class UnstorableValue(PerdureError):
    """A value would not come back as it went in, so it was not stored."""


@public
class WriteConflict(PerdureError):
    """Two parallel branches or tool calls set the same key."""


@public
class LoopExhausted(PerdureError):
    """A loop reached `max_iterations` with `until` unmet."""


@public
class ChildFailed(PerdureError):
    """A step's child run has failed, or was cancelled or deleted."""


@public
class TooManyFailures(PerdureError):
    """A `for_each` reached `max_failures`, and has items that were not started."""


@public
class NoMatchingCase(PerdureError):
    """A `switch` has no case for the selected value, and no default."""


@public
class StepTimeout(PerdureError, TimeoutError):
    """An agent, or a wait for an event, ran past its timeout."""


@public
class ContextRevoked(PerdureError):
    """The call that this context belongs to has ended, timed out or been cancelled."""


@public
class TransactionError(PerdureError):
    """A connection cannot share a transaction with the store, or an agent ended that transaction itself."""


@public
class TooManyRecoveries(PerdureError):
    """A run's owners kept dying without finishing a step."""


@public
class WaitTimeout(PerdureError, TimeoutError):
    """`Run.wait` ran out of time. The run goes on."""


@public
class InvalidAnswer(PerdureError, ValueError):
    """The answer does not fit the question, which stays open."""


@public
class AlreadyAnswered(PerdureError):
    """The question already has another answer."""


@public
class QuestionExpired(PerdureError):
    """The question's deadline has passed."""


@public
class NoSuchPending(PerdureError, LookupError):
    """The run has no open question with this id."""


@public
class ModelError(PerdureError):
    """A chat model gave no usable reply.

    Args:
        message: What went wrong.
        status: The HTTP status of the server's response, if there was one. It is kept as the attribute `status`.
    """

    status: int | None = None

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@public
class ReplyCutOff(ModelError):
    """The model reached its token limit before it had finished."""


@public
class ReplyRefused(ModelError):
    """The model, or its provider's filter, declined to answer."""


@public
class InvalidReply(ModelError):
    """The model's replies kept failing their checks, however it was corrected."""


@public
class BudgetExceeded(PerdureError):
    """The run has used its `token_budget`."""


@public
class RoundsExhausted(PerdureError):
    """An agent with tools, a supervisor or a planner reached its cap without finishing."""


@public
class ToolError(PerdureError):
    """Raise it in a tool to tell the model what went wrong, instead of failing the run."""


@public
class QueryRefused(PerdureError):
    """The query is not one read-only query over visible tables, columns and functions."""


@public
class QueryFailed(PerdureError):
    """The database could not run the query, or not within the timeout."""


@public
class RetrievalFailed(PerdureError):
    """The model wrote no query that worked.

    Args:
        message: What went wrong.
        failures: Each query that was tried, with its error. They are kept as the list `failures`.
    """

    def __init__(self, message: str, failures: Sequence[FailedQuery] = ()) -> None:
        super().__init__(message)
        self.failures = list(failures)


@public
class CannotAnswer(RetrievalFailed):
    """The model says that the visible data cannot answer the question."""


@public
class RecordedError(PerdureError):
    """Stands in for an exception that was raised in an earlier process, of which only the text was stored.

    Args:
        info: The exception's type, message and traceback. It is kept as the attribute `info`.
    """

    def __init__(self, info: ErrorInfo) -> None:
        super().__init__(info)
        self.info = info


def revive(info: ErrorInfo, original: BaseException | None) -> BaseException:
    """Returns the exception that `info` records: the `original` if this process has it, or else a new one."""
    if original is not None and type(original).__name__ == info.type:
        return original
    cls = globals().get(info.type)
    if isinstance(cls, type) and issubclass(cls, PerdureError) and "__init__" not in vars(cls):
        return cls(info.message)
    return RecordedError(info)
