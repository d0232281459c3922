"""Counts a model call against the run that makes it, if one does."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from weakref import WeakValueDictionary

from .._base.error_info import ErrorInfo
from .._base.usage import Usage
from .._calls.call import Call, current_call
from .replies import ChatReply, ModelCall

#: The tokens of the requests that a call has made.
Charges = list[Usage]


#: The usages of clients' replies that a run has counted, by their ids. A function may return such a reply as its own.
counted: WeakValueDictionary[int, Usage] = WeakValueDictionary()


def running_call() -> Call | None:
    """The call of the step whose code is asking."""
    call = current_call.get()
    return None if call is None or call.has_ended else call


async def metered(asked: ModelCall, ask: Callable[[Charges], Awaitable[ChatReply]]) -> ChatReply:
    """Runs `ask` within the run's budget, and publishes the call. `asked` describes it, without a reply.

    `ask` records its tokens in the run and adds them to the charges, whether or not it succeeds.
    """
    charges: Charges = []
    if (call := running_call()) is None:
        return await ask(charges)
    call.check_budget()
    began = time.monotonic()
    call.tell_tracers("model_started", asked)
    try:
        reply = await ask(charges)
    except BaseException as error:
        billed = ChatReply("", sum(charges, Usage()))
        failed = replace(asked, reply=billed, seconds=time.monotonic() - began)
        call.tell_tracers("model_failed", (failed, ErrorInfo.of(error)))
        raise
    finally:
        call.tokens_used += sum(usage.total_tokens for usage in charges)
    call.publish("model_call", replace(asked, reply=reply, seconds=time.monotonic() - began))
    return reply
