"""What a worker tells a health check."""

from dataclasses import dataclass

from .._base.public import public


@public
@dataclass(frozen=True)
class Health:
    """How a worker is doing. It is true in a condition if the worker is running and reaches its store.

    Attributes:
        is_running: Whether the worker has started, and has not been stopped.
        reaches_store: Whether its latest request to the store was answered, within the last ten seconds.
        running: How many runs it is working on.
        concurrency: The most runs that it works on at once.
        error: Why it is not healthy, or None.
    """

    is_running: bool
    reaches_store: bool
    running: int
    concurrency: int
    error: str | None

    def __bool__(self) -> bool:
        return self.is_running and self.reaches_store
