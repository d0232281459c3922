"""An exception in the form in which it is stored."""

from collections.abc import Callable
from dataclasses import dataclass, field

from .escaping import printable
from .public import public

_MAX_TYPE = 200
_MAX_MESSAGE = 8_000
_MAX_TRACEBACK = 32_000


@public
@dataclass(frozen=True)
class ErrorInfo:
    """An exception as plain data, which is how a run stores it.

    Attributes:
        type: The name of the exception's class, such as `ValueError`.
        message: The exception's text. Past 8,000 characters, the middle is cut out.
        traceback: The traceback as Python prints it, or an empty string. Past 32,000 characters, the middle is cut out.
    """

    type: str
    message: str
    traceback: str = field(default="", repr=False)

    def __str__(self) -> str:
        return f"{self.type}: {self.message}"

    @classmethod
    def of(cls, exception: BaseException) -> "ErrorInfo":
        """Describes any exception, even one whose own `__str__` fails.

        Args:
            exception: The exception to describe.

        Returns:
            The description, in which a part that could not be made into text is `<unprintable>`.
        """
        return cls(
            _text(lambda: type(exception).__name__, _MAX_TYPE),
            _text(lambda: str(exception), _MAX_MESSAGE),
            _text(lambda: _traceback(exception), _MAX_TRACEBACK),
        )


def _traceback(exception: BaseException) -> str:
    import traceback

    return "".join(traceback.format_exception(exception)) if exception.__traceback__ else ""


def _text(produce: Callable[[], str], limit: int) -> str:
    try:
        text = produce()
        if len(text) > limit:
            # The middle is cut and the end is kept, since a traceback ends with the place that raised.
            text = f"{text[: limit // 2]} [... {len(text) - limit} characters cut ...] {text[-(limit // 2) :]}"
        return printable(text)
    except Exception:
        return "<unprintable>"
