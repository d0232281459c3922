"""A stand-in for an object of the SDK, whose behaviour depends on the classes of its models and tools."""

from typing import Any


class Proxy:
    """It passes for the wrapped object, and has those of its attributes that a subclass does not define."""

    def __init__(self, wrapped: Any) -> None:
        self._wrapped = wrapped

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._wrapped)

    def __getattr__(self, name: str) -> Any:
        # The SDK would use this method to replace a copied tool's function with the wrapped one.
        if name in ("_wrapped", "__agents_bind_function_tool__"):
            raise AttributeError(name)
        return getattr(self._wrapped, name)
