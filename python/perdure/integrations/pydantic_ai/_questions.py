"""Turns a Pydantic AI agent's deferred tool calls into questions."""

import asyncio
from dataclasses import replace
from typing import Any

from pydantic_ai import (
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolApproved,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
    ToolReturn,
)
from pydantic_ai.capabilities import AbstractCapability, HandleDeferredToolCalls

from perdure import Approve, Reject
from perdure.adapters import Recorder

from ._messages import tool_call


class DeferredCallQuestions(AbstractCapability[Any]):
    """Asks about the calls that the agent's own handlers have left, and tells the model what a person has changed."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._notes: dict[str, str] = {}

    def capabilities(self) -> list[AbstractCapability[Any]]:
        return [self, HandleDeferredToolCalls(self._ask)]

    async def _ask(self, ctx: RunContext[Any], requests: DeferredToolRequests) -> DeferredToolResults:
        approvals = [self._approval(ctx, call) for call in requests.approvals]
        results = [self._external_result(call) for call in requests.calls]
        answers = await asyncio.gather(*approvals, *results)
        return DeferredToolResults(
            approvals={call.tool_call_id: answer for call, answer in zip(requests.approvals, answers, strict=False)},
            calls={
                call.tool_call_id: answer
                for call, answer in zip(requests.calls, answers[len(approvals) :], strict=True)
            },
        )

    async def _approval(self, ctx: RunContext[Any], call: ToolCallPart) -> ToolApproved | ToolDenied:
        tool = ctx.tool_manager.tools.get(call.tool_name) if ctx.tool_manager and ctx.tool_manager.tools else None

        def check(decision: Approve | Reject) -> None:
            if tool and isinstance(decision, Approve) and decision.arguments is not None:
                tool.args_validator.validate_python(decision.arguments, context=ctx.validation_context)

        schema = tool.tool_def.parameters_json_schema if tool else None
        decision = await self._recorder.approve(tool_call(call), schema, check)
        if isinstance(decision, Reject):
            return ToolDenied(decision.note)
        self._notes[call.tool_call_id] = decision.note
        return ToolApproved(override_args=None if decision.arguments is None else dict(decision.arguments))

    async def _external_result(self, call: ToolCallPart) -> Any:
        prompt = f"What is the result of {call.tool_name} with these arguments?\n{call.args_as_json_str()}"
        data = {"tool": call.tool_name, "arguments": call.args_as_dict()}
        return await self._recorder.ask(call.tool_name, f"result of {call.tool_call_id}", prompt, data)

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> dict[str, Any]:
        if self._recorder.awaits_decision(tool_call(call)):
            raise ApprovalRequired
        return args

    async def after_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any], result: Any
    ) -> Any:
        if not (note := self._notes.pop(call.tool_call_id, "")):
            return result
        value = result.return_value if isinstance(result, ToolReturn) else result
        noted = f"{note}\n{value}" if isinstance(value, str) else [note, value]
        return replace(result, return_value=noted) if isinstance(result, ToolReturn) else noted
