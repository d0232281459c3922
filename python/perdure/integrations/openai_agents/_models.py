"""Models of the OpenAI Agents SDK whose replies are recorded."""

from collections.abc import Iterator
from typing import Any

import agents
from agents import ItemHelpers, Model, ModelProvider, ModelResponse, TResponseInputItem
from openai.types.responses import Response, ResponseFunctionToolCall, ResponseOutputItem
from pydantic import TypeAdapter

from perdure import ChatReply, ModelCall, ToolCall, Usage
from perdure.adapters import Recorder

from ._proxies import Proxy

_USAGE = TypeAdapter(agents.Usage)


def recorded_model(recorder: Recorder, model: Any) -> Any:
    """A model's name is left as it is, for the provider to look up."""
    return _RecordedModel(model, recorder) if isinstance(model, Model) else model


class RecordedProvider(ModelProvider):
    def __init__(self, recorder: Recorder, provider: ModelProvider) -> None:
        self._recorder, self._provider = recorder, provider

    def get_model(self, model_name: str | None) -> Model:
        model: Model = recorded_model(self._recorder, self._provider.get_model(model_name))
        return model


class _RecordedModel(Proxy):
    def __init__(self, model: Model, recorder: Recorder) -> None:
        super().__init__(model)
        self._recorder = recorder

    async def get_response(self, system_instructions: str | None, input: Any, **request: Any) -> ModelResponse:
        name = getattr(self._wrapped, "model", None)
        name = name if isinstance(name, str) else type(self._wrapped).__name__
        request |= {"system_instructions": system_instructions, "input": input}

        def describe() -> ModelCall:
            return ModelCall("openai", name, list(_messages(system_instructions, input)), ChatReply(""), 0)

        async def ask() -> tuple[dict[str, Any], ChatReply]:
            response = await (self._streamed(request) if self._recorder.streams else self._whole(request))
            return _stored(response), _reply(response, name)

        return _restored(await self._recorder.model(describe, ask))

    async def _whole(self, request: dict[str, Any]) -> ModelResponse:
        response: ModelResponse = await self._wrapped.get_response(**request)
        self._recorder.token(_reply(response, "").text)
        return response

    async def _streamed(self, request: dict[str, Any]) -> ModelResponse:
        items, last, response = [], "no event", None
        try:
            async for event in self._wrapped.stream_response(**request):
                if (last := event.type) == "response.output_text.delta":
                    self._recorder.token(event.delta)
                elif event.type == "response.output_item.done":
                    items.append(event.item)
                elif event.type == "response.completed":
                    response = event.response
        except NotImplementedError:
            return await self._whole(request)
        if response is None:
            raise agents.ModelBehaviorError(f"the model's stream ended with {last}, before its reply was complete")
        counts = response.usage.model_dump(exclude_none=True) if response.usage else {}
        return ModelResponse(response.output or items, _USAGE.validate_python(counts | {"requests": 1}), response.id)


def _stored(response: ModelResponse) -> dict[str, Any]:
    return {
        "output": [item.model_dump(mode="json", by_alias=True, exclude_unset=True) for item in response.output],
        "usage": _USAGE.dump_python(response.usage, mode="json"),
        **{name: getattr(response, name) for name in ("response_id", "request_id", "raw_usage", "end_turn")},
    }


def _restored(stored: dict[str, Any]) -> ModelResponse:
    """The items are built without validation, as the OpenAI client builds them, since servers omit and add fields."""
    output: list[ResponseOutputItem] = Response.model_construct(output=stored["output"]).output
    fields: dict[str, Any] = stored | {"output": output, "usage": _USAGE.validate_python(stored["usage"])}
    return ModelResponse(**fields)


def _reply(response: ModelResponse, model: str) -> ChatReply:
    text = "".join(ItemHelpers.extract_text(item) or "" for item in response.output)
    asked = (item for item in response.output if isinstance(item, ResponseFunctionToolCall))
    calls = tuple(ToolCall(item.call_id, item.name, item.arguments) for item in asked)
    return ChatReply(text, Usage(response.usage.input_tokens, response.usage.output_tokens), calls, model)


def _messages(instructions: str | None, input: str | list[TResponseInputItem]) -> Iterator[dict[str, Any]]:
    """Only text and function calls are described."""
    if instructions:
        yield {"role": "system", "content": instructions}
    items: list[Any] = [{"role": "user", "content": input}] if isinstance(input, str) else input
    for item in items:
        if item.get("type") == "function_call":
            call = {"id": item["call_id"], "name": item["name"], "arguments": item["arguments"]}
            yield {"role": "assistant", "content": "", "tool_calls": [call]}
        elif item.get("type") == "function_call_output":
            yield {"role": "tool", "tool_call_id": item["call_id"], "content": _text(item["output"])}
        elif "role" in item:
            yield {"role": item["role"], "content": _text(item.get("content") or "")}


def _text(content: str | list[dict[str, Any]]) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
