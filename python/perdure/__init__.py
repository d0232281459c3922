"""Multi-agent workflows that survive crashes, deploys and week-long waits for a person."""

from typing import TYPE_CHECKING

from ._base.error_info import ErrorInfo
from ._base.errors import (
    AlreadyAnswered,
    BudgetExceeded,
    CannotAnswer,
    ContextRevoked,
    InvalidAnswer,
    InvalidArgument,
    InvalidReply,
    InvalidWorkflow,
    LoopExhausted,
    MissingArgument,
    ModelError,
    NoMatchingCase,
    NoSuchPending,
    NoSuchRun,
    PerdureError,
    QueryFailed,
    QueryRefused,
    QuestionExpired,
    RecordedError,
    ReplyCutOff,
    ReplyRefused,
    RetrievalFailed,
    RoundsExhausted,
    RunBusy,
    RunConflict,
    StepTimeout,
    StoreError,
    ToolError,
    TooManyRecoveries,
    TransactionError,
    UnstorableValue,
    WaitTimeout,
    WorkflowChanged,
    WriteConflict,
)
from ._base.retrievals import Content, FailedQuery, Retrieval, Row
from ._base.usage import Usage
from ._bridge.threads import set_thread_limit
from ._calls.context import Context
from ._core import __version__
from ._runs.checkpoints import Checkpoint
from ._runs.events import Event
from ._runs.questions import PendingResponse
from ._runs.records import Status, StepRecord
from ._runs.run import Run, RunFailed
from ._runs.scope import Scope
from ._runtime.workflow import ChangedRun, Workflow
from ._steps.agent import Agent, Retry, agent
from ._steps.composition import for_each, loop, parallel, sequence, switch, when
from ._steps.step import Step
from ._steps.waits import human, sleep, wait_for
from ._stores.builtin import MemoryStore, SqlStore, set_default_store
from ._stores.store import Store
from ._values import Failed, Opaque, register_type, set_value_limits

if TYPE_CHECKING:
    from ._llm.agent import LlmAgent
    from ._llm.mcp import McpTools
    from ._llm.memory import ChatMemory
    from ._llm.supervisor import supervisor
    from ._models import AnthropicChat, ChatReply, ModelCall, OpenAIChat, ToolCall
    from ._planners.planner import Done, Planner, Turn
    from ._retriever.retriever import SqlRetriever
    from ._runtime.worker import Worker
    from ._steps.tools import Tool, tool
else:

    def __getattr__(name: str) -> object:
        """Loads the parts that not every program needs when they are first used."""
        from importlib import import_module

        modules = "_runtime.worker _planners.planner _models _retriever.retriever _steps.tools"
        modules += " _llm.agent _llm.supervisor _llm.mcp"
        for module in modules.split() if name in __all__ else ():
            if found := getattr(import_module(f".{module}", __name__), name, None):
                return globals().setdefault(name, found)
        raise AttributeError(f"module 'perdure' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Agent",
    "AlreadyAnswered",
    "AnthropicChat",
    "BudgetExceeded",
    "CannotAnswer",
    "ChangedRun",
    "ChatMemory",
    "ChatReply",
    "Checkpoint",
    "Content",
    "Context",
    "ContextRevoked",
    "Done",
    "ErrorInfo",
    "Event",
    "Failed",
    "FailedQuery",
    "InvalidAnswer",
    "InvalidArgument",
    "InvalidReply",
    "InvalidWorkflow",
    "LlmAgent",
    "LoopExhausted",
    "McpTools",
    "MemoryStore",
    "MissingArgument",
    "ModelCall",
    "ModelError",
    "NoMatchingCase",
    "NoSuchPending",
    "NoSuchRun",
    "Opaque",
    "OpenAIChat",
    "PendingResponse",
    "PerdureError",
    "Planner",
    "QueryFailed",
    "QueryRefused",
    "QuestionExpired",
    "RecordedError",
    "ReplyCutOff",
    "ReplyRefused",
    "Retrieval",
    "RetrievalFailed",
    "Retry",
    "RoundsExhausted",
    "Row",
    "Run",
    "RunBusy",
    "RunConflict",
    "RunFailed",
    "Scope",
    "SqlRetriever",
    "SqlStore",
    "Status",
    "Step",
    "StepRecord",
    "StepTimeout",
    "Store",
    "StoreError",
    "TooManyRecoveries",
    "Tool",
    "ToolCall",
    "ToolError",
    "TransactionError",
    "Turn",
    "UnstorableValue",
    "Usage",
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
    "set_thread_limit",
    "set_value_limits",
    "sleep",
    "supervisor",
    "switch",
    "tool",
    "wait_for",
    "when",
]
