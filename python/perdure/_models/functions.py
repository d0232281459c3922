"""Any function from messages to text, as a model."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from .._base.callables import takes_keyword
from .._base.callees import is_async
from .._base.errors import ModelError
from .._base.log import log_exception
from .._bridge import LoopWaiter, Waiter
from .._bridge.private_loops import context_for_agents
from .._bridge.threads import ThreadWork, enclosing_limit
from .._calls.call import current_call
from .messages import Messages, Tools, checked, copied
from .provider_data import as_relayed, is_for_functions
from .replies import ChatReply


async def ask_function(waiter: Waiter, function: Callable[..., Any], messages: Messages, tools: Tools) -> ChatReply:
    given = list(map(_for_function, checked(messages)))
    call = partial(function, given, **({"tools": copied(tools)} if takes_keyword(function, "tools") else {}))
    reply = await call_without_blocking(waiter, call)
    if isinstance(reply, str):
        return ChatReply(reply)
    if isinstance(reply, ChatReply):
        data = as_relayed(reply.provider_data)
        return reply if data is reply.provider_data else replace(reply, provider_data=data)
    name = getattr(function, "__name__", type(function).__name__)
    raise ModelError(f"the model {name} must return a str or a ChatReply, not {type(reply).__name__}")


async def call_without_blocking(waiter: Waiter, call: partial[Any]) -> Any:
    """Calls a user's function, sync or async. On a loop a sync one gets a thread, because it may take long."""
    is_blocking = isinstance(waiter, LoopWaiter) and not is_async(call)
    result = await _call_on_thread(waiter, call) if is_blocking else call()
    return await waiter.resolve(result) if isinstance(result, Awaitable) else result


def _for_function(message: dict[str, Any]) -> dict[str, Any]:
    """A function may pass its messages on to a server that refuses unknown keys."""
    hidden = ["is_error"] if is_for_functions(message.get("provider_data")) else ["is_error", "provider_data"]
    return {key: value for key, value in message.items() if key not in hidden}


async def _call_on_thread(waiter: Waiter, function: Callable[[], Any]) -> Any:
    """Runs a blocking function on one of the agents' threads, and awaits its result.

    `asyncio.to_thread` is not used, because a call that hangs in its pool keeps the interpreter from exiting.
    """
    import asyncio
    from concurrent.futures import Future

    loop, context, limit = asyncio.get_running_loop(), context_for_agents(), waiter.thread_limit()
    context.run(enclosing_limit.set, limit)
    done = asyncio.Event()
    outcome: Future[Any] = Future()

    def log_failure(ended: Future[Any]) -> None:
        if (error := ended.exception()) is not None:
            log_exception("a model or retriever raised after its caller had been cancelled", error)

    def run() -> None:
        try:
            outcome.set_result(context.run(function))
        except BaseException as error:
            outcome.set_exception(error)
        # The loop may have closed since its caller gave up.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(done.set)

    call = current_call.get()
    work = ThreadWork(run, limit, call.task if call else None)
    work.start()
    try:
        await done.wait()
    except BaseException:
        work.abandon()
        outcome.add_done_callback(log_failure)
        raise
    if (failure := outcome.exception()) is not None:
        raise failure
    return outcome.result()
