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
    """A call was given something it cannot use.

    It is also a `ValueError` and a `TypeError`.
    """


@public
class InvalidWorkflow(InvalidArgument):
    """The steps do not form a workflow that can be recovered.

    For example, two steps have the same name, or a prompt is not a valid template.
    """


@public
class StoreError(PerdureError):
    """The store could not be reached, read or written."""


@public
class NoSuchRun(PerdureError, LookupError):
    """The store has no run with this id."""


@public
class RunConflict(PerdureError):
    """A run's id is already in use for something else, or the run can no longer take what was asked of it.

    Starting or forking raises it if the id belongs to a run with other inputs or labels, or of another workflow.
    `Store.send` raises it for a run that has ended for good, and `Store.retry` for one whose steps were undone.
    """


@public
class RunBusy(PerdureError):
    """Another caller or a worker is running this run.

    A run has one owner at a time. Try again later, or use `Run.wait`. An owner that has died loses the run when the
    store's `lease` runs out, if not sooner.
    """


@public
class WorkflowChanged(PerdureError):
    """The code no longer matches what a run has recorded.

    The run is left as it was. Restore the code, give a renamed step `renamed_from=`, or call `resume` with
    `accept_changes=True`.
    """


@public
class MissingArgument(PerdureError):
    """A step needs a key that the scope does not have.

    Pass the key in the inputs of a new run, write it in an earlier step, give the parameter a default, or make the
    agent `optional`.
    """


@public
class UnstorableValue(PerdureError):
    """A value would not come back as it went in, so it was not stored.

    The message says which part of the value is at fault. `register_type` makes further classes storable, and
    `set_value_limits` allows larger values.
    """


@public
class WriteConflict(PerdureError):
    """Two parallel branches or tool calls set the same key.

    Give each a key of its own, or have them add to one list with `Scope.append`.
    """


@public
class LoopExhausted(PerdureError):
    """A `loop` has made `max_iterations` passes, and its `until` is still false."""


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
    """A `Context` or its scope was used after its call had ended, timed out or been cancelled.

    A sync agent cannot be stopped from outside. It runs on, gets this error when it next needs its context, and its
    result is dropped.
    """


@public
class TransactionError(PerdureError):
    """A connection cannot share a transaction with the store, or an agent ended that transaction itself."""


@public
class TooManyRecoveries(PerdureError):
    """The processes that took up a run kept dying without finishing a step.

    The run fails after a `Worker`'s `max_recoveries`, so that one step cannot bring down every worker in turn.
    """


@public
class WaitTimeout(PerdureError, TimeoutError):
    """`Run.wait` ran out of time. The run goes on."""


@public
class InvalidAnswer(PerdureError, ValueError):
    """The answer does not fit the question, which stays open."""


@public
class AlreadyAnswered(PerdureError):
    """The question already has another answer.

    Giving the same answer again is not an error.
    """


@public
class QuestionExpired(PerdureError):
    """The question's deadline has passed.

    An answer that comes too late raises it. So does the step that asked, unless it has a `default`.
    """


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
    """The model reached its token limit before it had finished.

    Raise the client's `max_tokens` to allow a longer reply.
    """


@public
class ReplyRefused(ModelError):
    """The model, or its provider's filter, declined to answer."""


@public
class InvalidReply(ModelError):
    """The model gave no reply that passed the step's checks, even after `max_repairs` corrections.

    Resuming the run allows as many more.
    """


@public
class BudgetExceeded(PerdureError):
    """The run has used its `token_budget`.

    Raise the workflow's `token_budget`, and resume the run.
    """


@public
class RoundsExhausted(PerdureError):
    """An `LlmAgent` or a planner reached `max_rounds`, or a supervisor `max_steps`, without finishing.

    Resuming the run allows as many more.
    """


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

    `on_error` gets one after a restart. `Context.once` raises one for a recorded exception that cannot be rebuilt as
    its own class.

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
