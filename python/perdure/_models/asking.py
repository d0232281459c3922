"""One way to ask every kind of model."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias

from .._base.errors import InvalidArgument
from .._bridge import Waiter
from .clients import Client
from .functions import ask_function
from .messages import Messages, Tools, checked, copied
from .metering import Charges, counted, metered, running_call
from .replies import ChatReply, ModelCall

Model: TypeAlias = Callable[..., str | ChatReply | Awaitable[str | ChatReply]]


def check_model(model: object) -> None:
    if not callable(model) or isinstance(model, type):
        given = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
        raise InvalidArgument(
            f"model must be OpenAIChat(...), AnthropicChat(...) or a function from messages to a str, not {given}"
        )


async def ask(
    waiter: Waiter,
    model: Model,
    messages: Messages,
    *,
    tools: Tools = (),
    schema: Mapping[str, Any] | None = None,
    on_token: Callable[[str], object] | None = None,
) -> ChatReply:
    """Asks a client or a function, and counts the call against the current run.

    The model may ignore `schema`, so the caller validates the reply. `on_token` is sync, and may raise.
    """
    if isinstance(model, Client):
        return await model._ask(waiter, messages, tools, schema, on_token)
    name = getattr(model, "__name__", type(model).__name__)

    async def charged(charges: Charges) -> ChatReply:
        call, reply = running_call(), await ask_function(waiter, model, messages, tools)
        if call and (usage := reply.usage).total_tokens and id(usage) not in counted:
            charges.append(usage)
            call.task.record_usage(reply.model or name, usage.input_tokens, usage.output_tokens)
        return reply

    reply = await metered(ModelCall("", name, checked(messages), ChatReply(""), 0, copied(tools)), charged)
    if on_token is not None and reply.text:
        on_token(reply.text)
    return reply
