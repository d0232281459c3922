"""Lets the kit take sync and async functions alike."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterable
from typing import Any

from .._bridge import blocking


def settled(result: Any) -> Any:
    """The result itself, or what it gives when awaited, or its items if it is an async iterable."""

    async def settle() -> Any:
        value = await result if inspect.isawaitable(result) else result
        return [item async for item in value] if isinstance(value, AsyncIterable) else value

    is_async = inspect.isawaitable(result) or isinstance(result, AsyncIterable)
    return blocking(lambda waiter: waiter.resolve(settle())) if is_async else result
