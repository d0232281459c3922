"""Lets the testing tools take sync and async functions alike."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterable
from typing import Any

from .._bridge import blocking


def awaited(result: Any) -> Any:
    """Returns a plain result as it is, waits for an awaitable one, and lists the items of an async iterable."""

    async def resolve() -> Any:
        value = await result if inspect.isawaitable(result) else result
        return [item async for item in value] if isinstance(value, AsyncIterable) else value

    is_async = inspect.isawaitable(result) or isinstance(result, AsyncIterable)
    return blocking(lambda waiter: waiter.resolve(resolve())) if is_async else result
