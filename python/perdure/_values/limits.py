"""How large and how deep a stored value may be."""

from __future__ import annotations

from .._base.errors import InvalidArgument
from .._base.public import public

# Readers refuse deeper nesting whatever the writer's limit was, to protect their stack.
DEPTH_CEILING = 500
_BYTES_CEILING = 2**31 - 1


class _ValueLimits:
    max_bytes = 64 * 2**20
    max_depth = 200


limits = _ValueLimits()


@public
class Refusal(Exception):
    """An object cannot be stored. The message is a sentence that calls the object "it", and then the fix."""


def set_value_limits(max_bytes: int | None = None, max_depth: int | None = None) -> None:
    """Changes the limits on each value that this process stores. A value past a limit raises `UnstorableValue`.

    Args:
        max_bytes: The largest stored size, up to `2**31 - 1`. It starts at 64 MiB, and None leaves it as it is.
        max_depth: The deepest nesting, up to 500. It starts at 200, and None leaves it as it is.

    Raises:
        InvalidArgument: A limit is not a whole number from 1 to its ceiling.
    """
    for name, limit, ceiling in (("max_bytes", max_bytes, _BYTES_CEILING), ("max_depth", max_depth, DEPTH_CEILING)):
        if limit is not None and (type(limit) is not int or not 1 <= limit <= ceiling):
            raise InvalidArgument(f"{name} must be an integer from 1 to {ceiling}, not {limit!r}.")
    limits.max_bytes = max_bytes or limits.max_bytes
    limits.max_depth = max_depth or limits.max_depth


def too_large() -> Refusal:
    size = f"{limits.max_bytes >> 20} MiB" if limits.max_bytes % 2**20 == 0 else f"{limits.max_bytes} bytes"
    return Refusal(
        f"it takes the value past the size limit of {size}. Keep the data elsewhere and store its path or id, "
        "or raise the limit with perdure.set_value_limits(max_bytes=...)."
    )


def too_deep() -> Refusal:
    return Refusal(
        f"it is nested past the depth limit of {limits.max_depth}. Flatten it, "
        "or raise the limit with perdure.set_value_limits(max_depth=...)."
    )


def check_size(size: float) -> None:
    """Refuses a large object before it is copied."""
    if size > limits.max_bytes:
        raise too_large()
