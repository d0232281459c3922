"""Reads the parts of a long or large run that were left in its store."""

from collections.abc import Callable
from typing import Any

from .. import _core
from .._base.errors import NoSuchRun
from .._bridge import Waiter, blocking
from .protocols import RunStore


async def read_part(waiter: Waiter, store: RunStore, run_id: str, method: Callable[..., None], *arguments: Any) -> Any:
    try:
        return await store._call(waiter, method, *arguments)
    except NoSuchRun:
        raise NoSuchRun(
            f"run {run_id!r} has been deleted, and a long history or a large value is read only when it is first used; "
            "use what you need of a run before it is deleted"
        ) from None


def resolved(store: RunStore, run_id: str, nonce: bytes, blob: _core.Blob) -> _core.Blob:
    """Returns the value itself, or the one in the store that it is a placeholder for."""
    if blob.is_placeholder():
        blob = blocking(read_part, store, run_id, _core.StoreClient.value, run_id, nonce, blob)
    return blob
