"""How often an agent that fails is tried again."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._base import checks
from .._base.callees import is_async
from .._base.checks import Duration
from .._base.errors import InvalidArgument, StepTimeout
from .._base.log import log_exception
from .._base.public import public

_MAX_BACKOFF = 60


@public
@dataclass(frozen=True)
class Retry:
    """How often to try an agent that fails, and how long to pause between the attempts.

    Failed attempts are recorded, so a restart does not reset the count.

    Args:
        attempts: The most calls in all, including the first.
        backoff: The first pause, in seconds or as a `timedelta`. Each later one is twice as long.
        max_backoff: The longest pause. Its default does not shorten a longer `backoff`.
        on: The exception class, or a tuple of classes, that is worth another attempt. It may also be a function that
            gets the exception and returns whether it is.

    Raises:
        InvalidArgument: An argument cannot be used.
    """

    attempts: int = 3
    backoff: Duration = 0.5
    max_backoff: Duration = _MAX_BACKOFF
    on: type[BaseException] | tuple[type[BaseException], ...] | Callable[[Any], object] = Exception

    def __post_init__(self) -> None:
        self._settings()

    def _covers(self, error: BaseException) -> bool:
        if isinstance(self.on, type | tuple):
            return isinstance(error, self.on)
        try:
            return bool(self.on(error))
        except Exception as failure:
            log_exception(f"Retry's on= failed for a {type(error).__name__}, which is therefore not retried", failure)
            return False

    def _covers_timeouts(self) -> bool:
        """Rust decides about a timeout by itself, so a function is asked beforehand. It may expect other errors."""
        error = StepTimeout("the step did not finish within its timeout")
        with contextlib.suppress(Exception):
            return isinstance(error, self.on) if isinstance(self.on, type | tuple) else bool(self.on(error))
        return False

    def _settings(self) -> dict[str, Any]:
        classes = self.on if isinstance(self.on, tuple) else (self.on,)
        if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
            _check_predicate(self.on)
        backoff, longest = checks.millis("backoff", self.backoff), checks.millis("max_backoff", self.max_backoff)
        return {
            "retries": checks.count("attempts", self.attempts) - 1,
            "backoff": backoff,
            # The default limit must not shorten a longer first pause.
            "max_backoff": max(longest, backoff) if self.max_backoff == _MAX_BACKOFF else longest,
        }


def _check_predicate(on: Any) -> None:
    import inspect

    try:
        is_usable = callable(on) and not isinstance(on, type) and not is_async(on) and inspect.signature(on).bind(None)
    except (TypeError, ValueError):
        is_usable = False
    if not is_usable:
        raise InvalidArgument(
            f"Retry's on= must be an exception class, a tuple of them, or a sync function of the exception, not {on!r}"
        )
