"""Multi-agent workflows that survive crashes, deploys and week-long waits for a person."""

from ._context import Context
from ._core import __version__
from ._errors import (
    AlreadyAnswered,
    ContextRevoked,
    InvalidAnswer,
    InvalidArgument,
    InvalidWorkflow,
    LoopExhausted,
    MissingArgument,
    NoMatchingCase,
    NoSuchPending,
    NoSuchRun,
    PerdureError,
    QuestionExpired,
    RecordedError,
    RunBusy,
    RunConflict,
    RunFailed,
    StepTimeout,
    StoreError,
    TooManyRecoveries,
    TransactionError,
    UnstorableValue,
    WaitTimeout,
    WorkflowChanged,
    WriteConflict,
)
from ._questions import PendingResponse
from ._run import Run, Status, StepRecord
from ._scope import Scope
from ._steps.agent import Agent, Retry, agent
from ._steps.composition import for_each, loop, parallel, sequence, switch, when
from ._steps.step import Step
from ._steps.waits import human, sleep, wait_for
from ._store import Store
from ._stores import MemoryStore, SqlStore, set_default_store
from ._values import ErrorInfo, Failed, Opaque, register_type, set_value_limits
from ._worker import Worker
from ._workflow import ChangedRun, Workflow

__all__ = [
    "Agent",
    "AlreadyAnswered",
    "ChangedRun",
    "Context",
    "ContextRevoked",
    "ErrorInfo",
    "Failed",
    "InvalidAnswer",
    "InvalidArgument",
    "InvalidWorkflow",
    "LoopExhausted",
    "MemoryStore",
    "MissingArgument",
    "NoMatchingCase",
    "NoSuchPending",
    "NoSuchRun",
    "Opaque",
    "PendingResponse",
    "PerdureError",
    "QuestionExpired",
    "RecordedError",
    "Retry",
    "Run",
    "RunBusy",
    "RunConflict",
    "RunFailed",
    "Scope",
    "SqlStore",
    "Status",
    "Step",
    "StepRecord",
    "StepTimeout",
    "Store",
    "StoreError",
    "TooManyRecoveries",
    "TransactionError",
    "UnstorableValue",
    "WaitTimeout",
    "Worker",
    "Workflow",
    "WorkflowChanged",
    "WriteConflict",
    "__version__",
    "agent",
    "for_each",
    "human",
    "loop",
    "parallel",
    "register_type",
    "sequence",
    "set_default_store",
    "set_value_limits",
    "sleep",
    "switch",
    "wait_for",
    "when",
]
