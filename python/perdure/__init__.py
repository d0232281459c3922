"""Multi-agent workflows that survive crashes, deploys and week-long waits for a person."""

import atexit as _atexit

from . import _core
from ._core import __version__

# Exit handlers run in reverse order, so one that a program registers after `import perdure` runs before this one,
# while Rust's threads may still enter Python.
_atexit.register(_core.close_shutdown_barrier)

# Type checkers know this name wherever it is defined, and importing `typing` for it would take longer than the rest.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from ._base.attachments import Attachment
    from ._base.error_info import ErrorInfo
    from ._base.errors import (
        AlreadyAnswered,
        BudgetExceeded,
        CannotAnswer,
        ChildFailed,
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
        TooManyFailures,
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
    from ._llm.agent import LlmAgent
    from ._llm.mcp import McpTools
    from ._llm.memory import ChatMemory
    from ._llm.supervisor import supervisor
    from ._models import AnthropicChat, ChatReply, ModelCall, OpenAIChat, ToolCall
    from ._planners.planner import Done, Planner, Turn
    from ._retriever.retriever import SqlRetriever
    from ._runs.approvals import Approve, Reject
    from ._runs.checkpoint_records import Checkpoint
    from ._runs.events import Event
    from ._runs.items import Item, Items
    from ._runs.questions import PendingResponse, Questions
    from ._runs.records import Status, StepRecord
    from ._runs.run import History, Run, RunFailed, Runs
    from ._runs.scope import Scope
    from ._runs.waits import Cancellation, Wait
    from ._runtime.health import Health
    from ._runtime.schedules import Schedule
    from ._runtime.worker import Worker
    from ._runtime.workflow import ChangedRun, Workflow
    from ._steps.agent import Agent, agent
    from ._steps.children import child
    from ._steps.composition import first, for_each, loop, parallel, sequence, switch, when
    from ._steps.human import human
    from ._steps.limits import Limit
    from ._steps.retry import Retry
    from ._steps.step import Step
    from ._steps.tools import Tool, tool
    from ._steps.waits import sleep, wait_for
    from ._stores.builtin import MemoryStore, SqlStore, set_default_store
    from ._stores.operations import Stats
    from ._stores.store import Store
    from ._values import Failed, Opaque, register_type, set_value_limits
else:
    # Each of these names is imported when it is first used, so that a program loads only the modules that it needs.
    _NAMES_BY_MODULE = {
        "_base.attachments": "Attachment",
        "_base.error_info": "ErrorInfo",
        "_base.errors": (
            "AlreadyAnswered BudgetExceeded CannotAnswer ChildFailed ContextRevoked InvalidAnswer InvalidArgument "
            "InvalidReply InvalidWorkflow LoopExhausted MissingArgument ModelError NoMatchingCase NoSuchPending "
            "NoSuchRun PerdureError QueryFailed QueryRefused QuestionExpired RecordedError ReplyCutOff ReplyRefused "
            "RetrievalFailed RoundsExhausted RunBusy RunConflict StepTimeout StoreError TooManyFailures "
            "TooManyRecoveries ToolError TransactionError UnstorableValue WaitTimeout WorkflowChanged WriteConflict"
        ),
        "_base.retrievals": "Content FailedQuery Retrieval Row",
        "_base.usage": "Usage",
        "_bridge.threads": "set_thread_limit",
        "_calls.context": "Context",
        "_llm.agent": "LlmAgent",
        "_llm.mcp": "McpTools",
        "_llm.memory": "ChatMemory",
        "_llm.supervisor": "supervisor",
        "_models": "AnthropicChat ChatReply ModelCall OpenAIChat ToolCall",
        "_planners.planner": "Done Planner Turn",
        "_retriever.retriever": "SqlRetriever",
        "_runs.approvals": "Approve Reject",
        "_runs.checkpoint_records": "Checkpoint",
        "_runs.events": "Event",
        "_runs.items": "Item Items",
        "_runs.questions": "PendingResponse Questions",
        "_runs.records": "Status StepRecord",
        "_runs.run": "History Run RunFailed Runs",
        "_runs.scope": "Scope",
        "_runs.waits": "Cancellation Wait",
        "_runtime.health": "Health",
        "_runtime.schedules": "Schedule",
        "_runtime.worker": "Worker",
        "_runtime.workflow": "ChangedRun Workflow",
        "_steps.agent": "Agent agent",
        "_steps.children": "child",
        "_steps.composition": "first for_each loop parallel sequence switch when",
        "_steps.human": "human",
        "_steps.limits": "Limit",
        "_steps.retry": "Retry",
        "_steps.step": "Step",
        "_steps.tools": "Tool tool",
        "_steps.waits": "sleep wait_for",
        "_stores.builtin": "MemoryStore SqlStore set_default_store",
        "_stores.operations": "Stats",
        "_stores.store": "Store",
        "_values": "Failed Opaque register_type set_value_limits",
    }

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _NAMES_BY_MODULE.items():
            if name in names.split():
                return globals().setdefault(name, getattr(import_module(f".{module}", __name__), name))
        raise AttributeError(f"module 'perdure' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Agent",
    "AlreadyAnswered",
    "AnthropicChat",
    "Approve",
    "Attachment",
    "BudgetExceeded",
    "Cancellation",
    "CannotAnswer",
    "ChangedRun",
    "ChatMemory",
    "ChatReply",
    "Checkpoint",
    "ChildFailed",
    "Content",
    "Context",
    "ContextRevoked",
    "Done",
    "ErrorInfo",
    "Event",
    "Failed",
    "FailedQuery",
    "Health",
    "History",
    "InvalidAnswer",
    "InvalidArgument",
    "InvalidReply",
    "InvalidWorkflow",
    "Item",
    "Items",
    "Limit",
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
    "Questions",
    "RecordedError",
    "Reject",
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
    "Runs",
    "Schedule",
    "Scope",
    "SqlRetriever",
    "SqlStore",
    "Stats",
    "Status",
    "Step",
    "StepRecord",
    "StepTimeout",
    "Store",
    "StoreError",
    "TooManyFailures",
    "TooManyRecoveries",
    "Tool",
    "ToolCall",
    "ToolError",
    "TransactionError",
    "Turn",
    "UnstorableValue",
    "Usage",
    "Wait",
    "WaitTimeout",
    "Worker",
    "Workflow",
    "WorkflowChanged",
    "WriteConflict",
    "__version__",
    "agent",
    "child",
    "first",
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
