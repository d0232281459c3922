"""Perdure as a durable execution engine of Pydantic AI."""

import json
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from typing import Any

from pydantic_ai import (
    AbstractToolset,
    AgentStreamEvent,
    ModelResponse,
    ModelRetry,
    PartDeltaEvent,
    PartStartEvent,
    RunContext,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.capabilities import AbstractCapability, WrapModelRequestHandler, WrapOutputProcessHandler
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperationId,
    EventStreamHandlerId,
    JournalCallableOperationBackend,
    ModelRequestId,
    RoleBasedOperationConfig,
    ToolsetCallToolId,
    record_durable_unit,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_core import to_jsonable_python

from perdure import ChatReply, ModelCall, ToolCall, Usage
from perdure.adapters import Recorder

from ._messages import messages_of, reply_of
from ._toolsets import NamedToolsets

Body = Callable[[], Awaitable[Any]]

# A tool's result of these kinds uses up one of its retries.
_RETRIES = ("model_retry", "validation_error")


class Durability(BaseDurabilityCapability[Any]):
    """It is added to one run, so the agent needs no change. `options` are the run's keyword arguments."""

    engine_spec = DurabilityEngineSpec(
        engine_name="Perdure",
        durable_unit_noun="call",
        durable_container_noun="step",
        codec=JSON_CODEC,
        toolset_lifecycles={"function": "enter-always", "mcp": "enter-always", "dynamic": "enter-in-durable-unit"},
    )

    def __init__(self, recorder: Recorder, options: dict[str, Any], can_stream: bool) -> None:
        async def send_tokens(_: RunContext[Any], events: AsyncIterable[AgentStreamEvent]) -> None:
            async for event in events:
                if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                    recorder.token(event.part.content)
                elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                    recorder.token(event.delta.content_delta)

        super().__init__(name="agent", event_stream_handler=send_tokens if recorder.streams and can_stream else None)
        self._backend, self._toolsets, self._options = _Backend(recorder), NamedToolsets(), options
        self._recorder = recorder

    @property
    def in_durable_context(self) -> bool:
        return True

    def get_durable_operation_backend(self) -> "_Backend":
        return self._backend

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> AbstractCapability[Any]:
        toolsets = [*agent.toolsets, *(self._options.get("toolsets") or ())]
        return super().for_agent(_AgentOfRun(agent, self._options.get("model"), self._toolsets.register(toolsets)))

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        return super().get_wrapper_toolset(self._toolsets.replace(toolset))

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ModelResponse:
        return await super().wrap_model_request(ctx, request_context=self._admit(request_context), handler=handler)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        return await super().before_model_request(ctx, self._admit(request_context))

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        return await super().prepare_model_request(ctx, self._admit(request_context))

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: WrapOutputProcessHandler
    ) -> Any:
        """Records whether the output was sent back, since a validator may judge the same one differently later."""
        accepted: list[Any] = []

        async def judge() -> str | None:
            try:
                accepted.append(await handler(output))
            except ModelRetry as retry:
                return retry.message
            return None

        if not ctx.partial_output:
            name = f"output check[{ctx.tool_call_id}]" if ctx.tool_call_id else "output check"
            if (complaint := await self._recorder.once(name, judge, lambda found: found is not None)) is not None:
                raise ModelRetry(complaint)
        return accepted[0] if accepted else await handler(output)

    def _admit(self, request: ModelRequestContext) -> ModelRequestContext:
        """Calls stay in this process, so a model that an override or a hook has chosen can be used as it is."""
        self.register_model(f"model {id(request.model)}", request.model)
        return request


class _AgentOfRun(WrapperAgent[Any, Any]):
    """The agent with the model and the toolsets that one run has."""

    def __init__(self, agent: AbstractAgent[Any, Any], model: Any, toolsets: list[AbstractToolset[Any]]) -> None:
        super().__init__(agent)
        self._model_of_run, self._toolsets_of_run = model, toolsets

    @property
    def model(self) -> Any:
        return self.wrapped.model or self._model_of_run

    @property
    def toolsets(self) -> Sequence[AbstractToolset[Any]]:
        return self._toolsets_of_run


class _Backend(JournalCallableOperationBackend[dict[str, Any]]):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__(agent_name="", config=RoleBasedOperationConfig(model={}, event={}, capability={}, tool={}))
        self._recorder = recorder
        #: For each step of the agent, the tokens of its run that have been counted.
        self._counted: dict[int, Usage] = {}

    async def execute(
        self, *, operation_id: DurableOperationId, name: str, body: Body, cache_key: tuple[Any, ...], config: object
    ) -> object:
        if isinstance(operation_id, EventStreamHandlerId):
            # The handler only passes on the model's text, which it gets inside the model's call.
            return await body()
        has_run = False

        async def run() -> Any:
            nonlocal has_run
            has_run = True
            return await body()

        ctx = next((part for part in cache_key if isinstance(part, RunContext)), None)
        try:
            if isinstance(operation_id, ModelRequestId) and ctx:
                return await self._request(operation_id, cache_key[1], ctx, run)
            if isinstance(operation_id, ToolsetCallToolId) and ctx:
                return await self._call_tool(cache_key[0], cache_key[1], ctx, run)
            call_id = ctx and ctx.tool_call_id
            return await self._recorder.once(name.removeprefix("__") + (f"[{call_id}]" if call_id else ""), run)
        finally:
            record_durable_unit(executed=has_run)

    async def _request(self, operation: ModelRequestId, history: Any, ctx: RunContext[Any], body: Body) -> Any:
        def describe() -> ModelCall:
            return ModelCall(ctx.model.system, operation.model_name, list(messages_of(history)), ChatReply(""), 0)

        async def request() -> tuple[Any, ChatReply]:
            stored = await body()
            reply = reply_of(JSON_CODEC.load(ModelResponse, stored.get("response", stored)))
            self._recorder.token("" if operation.streaming else reply.text)
            return stored, reply

        stored = await self._recorder.model(describe, request)
        # A streamed reply may be wrapped, and the run may be entered again without a stream.
        return stored if operation.streaming else stored.get("response", stored)

    async def _call_tool(self, name: str, arguments: dict[str, Any], ctx: RunContext[Any], body: Body) -> Any:
        async def counted() -> Any:
            """A tool that runs another agent with `usage=ctx.usage` adds that agent's tokens to the run's."""
            self._counted.setdefault(ctx.run_step, _usage_of(ctx))
            try:
                return await body()
            finally:
                before, now = self._counted[ctx.run_step], _usage_of(ctx)
                self._counted[ctx.run_step] = now
                if now != before:
                    spent = Usage(now.input_tokens - before.input_tokens, now.output_tokens - before.output_tokens)
                    self._recorder.ctx.add_usage(spent)

        shown = json.dumps(to_jsonable_python(arguments, fallback=str, bytes_mode="base64"))
        call = ToolCall(ctx.tool_call_id or "", ctx.tool_name or name, shown)
        return await self._recorder.tool(call, counted, lambda result: result["kind"] in _RETRIES)


def _usage_of(ctx: RunContext[Any]) -> Usage:
    return Usage(ctx.usage.input_tokens, ctx.usage.output_tokens)
