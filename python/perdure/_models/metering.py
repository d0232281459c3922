"""Counts a model call against the run that makes it, if one does."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable

from .._base.errors import BudgetExceeded
from .._calls.call import current_call
from .messages import Messages, checked
from .replies import ChatReply, ModelCall


async def metered(provider: str, model: str, messages: Messages, ask: Callable[[], Awaitable[ChatReply]]) -> ChatReply:
    if (call := current_call.get()) is None or call.has_ended:
        return await ask()
    budget, used = call.workflow.token_budget, call.task.tokens_used + call.tokens_used
    if budget is not None and used >= budget:
        raise BudgetExceeded(f"the run has used {used} tokens of its {budget}; raise token_budget= and resume it")
    began = time.monotonic()
    reply = await ask()
    if reply.usage.total_tokens:
        call.tokens_used += reply.usage.total_tokens
        call.task.record_usage(reply.model or model, reply.usage.input_tokens, reply.usage.output_tokens)
    call.publish("model_call", ModelCall(provider, model, checked(messages), reply, time.monotonic() - began))
    return reply
