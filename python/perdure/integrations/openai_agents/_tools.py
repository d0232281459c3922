"""Tools of the OpenAI Agents SDK whose calls are recorded, and their approvals."""

import copy
import inspect
import json
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

import agents
from agents import FunctionTool, RunConfig, Tool, ToolApprovalItem
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.sandbox import SandboxAgent
from agents.tool import invoke_function_tool
from agents.tool_context import ToolContext

from perdure import Approve, InvalidWorkflow, Reject, ToolCall, Usage
from perdure.adapters import Recorder

from ._proxies import Proxy

# The provider runs these, so their results are part of the model's reply.
_HOSTED = (
    agents.CodeInterpreterTool,
    agents.FileSearchTool,
    agents.HostedMCPTool,
    agents.ImageGenerationTool,
    agents.ProgrammaticToolCallingTool,
    agents.ToolSearchTool,
    agents.WebSearchTool,
)
_PARTS = (agents.ToolOutputText, agents.ToolOutputImage, agents.ToolOutputFileContent)


def check_tools(agent: agents.Agent[Any]) -> None:
    if isinstance(agent, SandboxAgent):
        raise InvalidWorkflow(
            f"{agent.name!r} is a SandboxAgent, whose workspace and tools cannot be recorded; run it inside a "
            "function_tool of a plain Agent, where it is one recorded call"
        )
    for tool in agent.tools:
        is_hosted_shell = isinstance(tool, agents.ShellTool) and tool.executor is None
        if not (isinstance(tool, (FunctionTool, *_HOSTED)) or is_hosted_shell):
            raise InvalidWorkflow(
                f"the agent {agent.name!r} has a {type(tool).__name__}, whose calls cannot be recorded and would be "
                "repeated; give it the same work as a function_tool"
            )


async def result_of(function: Callable[..., Any], *arguments: Any) -> Any:
    result = function(*arguments)
    return await result if inspect.isawaitable(result) else result


class RecordedTools:
    """`config` is the program's own, for the agents that tools run."""

    def __init__(self, recorder: Recorder, config: RunConfig) -> None:
        self._recorder, self._config = recorder, config
        self._schemas: dict[tuple[int, str], dict[str, Any]] = {}
        #: The approvals that change a call's arguments, by the call's id and the model's arguments.
        self._changed: dict[tuple[str, str], Approve] = {}

    def recorded(self, tool: Tool, agent: agents.Agent[Any]) -> Tool:
        if not isinstance(tool, FunctionTool):
            return tool

        async def invoke(context: ToolContext[Any], arguments: str) -> Any:
            call, note = self._call(context), self._changed.pop((context.tool_call_id, arguments), Approve()).note
            result = await self._recorder.tool(call, lambda: self._invoke(tool, context, call.arguments))
            return _noted(result, note) if note and not (tool.output_json_schema or _may_end(agent, tool)) else result

        async def needs_approval(context: Any, arguments: dict[str, Any], call_id: str) -> bool:
            async def decide() -> bool:
                return bool(await result_of(rule, context, arguments, call_id))

            return await self._recorder.once(f"needs_approval[{call_id}]", decide)

        rule: Any = tool.needs_approval
        self._schemas[id(agent), tool.name] = tool.params_json_schema
        clone = copy.copy(tool)
        clone.on_invoke_tool = _Invoker(tool.on_invoke_tool, invoke)
        clone.needs_approval = needs_approval if callable(rule) else rule
        clone.is_enabled = self.recorded_switch(tool.name, tool.is_enabled)
        # The timeout applies inside the recorded call, so that what the model is told of it is recorded too.
        clone.timeout_seconds = None
        clone.tool_input_guardrails = [self._guardrail(each, "input") for each in tool.tool_input_guardrails or ()]
        clone.tool_output_guardrails = [self._guardrail(each, "output") for each in tool.tool_output_guardrails or ()]
        return clone

    def recorded_switch(self, name: str, is_enabled: Any) -> Any:
        """The `is_enabled` of a tool or a handoff. It may depend on what the recorded calls have done since."""

        async def decide(context: Any, agent: agents.Agent[Any]) -> bool:
            async def enabled() -> bool:
                return bool(await result_of(is_enabled, context, agent))

            return await self._recorder.once(f"is_enabled[{name}]", enabled)

        return decide if callable(is_enabled) else is_enabled

    def _call(self, context: ToolContext[Any]) -> ToolCall:
        """The call, with the arguments that a person has changed."""
        changed = self._changed.get((context.tool_call_id, context.tool_arguments))
        arguments = json.dumps(changed.arguments) if changed else context.tool_arguments
        return ToolCall(context.tool_call_id, context.tool_name, arguments)

    async def _invoke(self, tool: FunctionTool, context: ToolContext[Any], arguments: str) -> Any:
        """An agent that is used as a tool runs inside this one call, and adds its tokens to the context's."""
        shared, config = context.usage, context.run_config
        context.usage, context.run_config, context.tool_arguments = agents.Usage(), self._config, arguments
        try:
            result = await invoke_function_tool(function_tool=tool, context=context, arguments=arguments)
        finally:
            spent, context.usage, context.run_config = context.usage, shared, config
            shared.add(spent)
            if spent.input_tokens or spent.output_tokens:
                self._recorder.ctx.add_usage(Usage(spent.input_tokens, spent.output_tokens))
        scope = get_agent_tool_state_scope(context)
        inner = context.tool_call and peek_agent_tool_run_result(context.tool_call, scope_id=scope)
        if inner and inner.interruptions:
            raise InvalidWorkflow(
                f"the agent behind the tool {tool.name!r} asks for approval of {inner.interruptions[0].name!r}, but "
                "runs as one call and cannot wait; hand off to it, or move needs_approval= to as_tool()"
            )
        return result

    def _guardrail(self, guardrail: Any, side: str) -> Any:
        async def recorded(data: Any) -> Any:
            call, context = self._call(data.context), copy.copy(data.context)
            context.tool_arguments = call.arguments
            return await self._recorder.once(
                f"{side} guardrail {guardrail.get_name()}[{call.id}]",
                lambda: result_of(guardrail.guardrail_function, replace(data, context=context)),
                lambda verdict: verdict.behavior["type"] == "raise_exception",
            )

        return replace(guardrail, guardrail_function=recorded, name=guardrail.get_name())

    async def approve(self, item: ToolApprovalItem) -> Approve | Reject:
        call = ToolCall(item.call_id or "", item.name or "tool", item.arguments or "")
        schema = self._schemas.get((id(item.agent), call.name))

        def check(decision: Approve | Reject) -> None:
            if schema is None and isinstance(decision, Approve) and decision.arguments is not None:
                raise ValueError(f"the provider runs {call.name}, so its arguments cannot be changed")

        decision = await self._recorder.approve(call, schema, check)
        if isinstance(decision, Approve) and decision.arguments is not None:
            self._changed[call.id, call.arguments] = decision
        return decision


class _Invoker(Proxy):
    def __init__(self, wrapped: Any, invoke: Callable[[ToolContext[Any], str], Awaitable[Any]]) -> None:
        super().__init__(wrapped)
        self._invoke = invoke

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        return await self._invoke(context, arguments)


def _may_end(agent: agents.Agent[Any], tool: FunctionTool) -> bool:
    """Whether the tool's result may become the run's output, and so has to stay as it is."""
    behavior = agent.tool_use_behavior
    return tool.name in behavior["stop_at_tool_names"] if isinstance(behavior, dict) else behavior != "run_llm_again"


def _noted(result: Any, note: str) -> Any:
    """The SDK sends parts as they are, and anything else as its text."""
    parts = result if isinstance(result, list | tuple) else [result]
    kinds = ("text", "image", "file")
    are_parts = all(
        isinstance(part, _PARTS) or (isinstance(part, dict) and part.get("type") in kinds) for part in parts
    )
    return [agents.ToolOutputText(text=note), *parts] if parts and are_parts else f"{note}\n{result}"
