"""What a step's exception means for its run."""

from __future__ import annotations

from types import FrameType
from typing import Any, cast

from .._base.errors import ContextRevoked
from .._base.log import is_own_frame


class Mismatch(BaseException):
    """The run's records do not fit today's code. That is no failure of the step, so nothing may handle it as one."""


class CannotRead(Mismatch):
    """A stored value does not fit today's code."""


class StopIterationRaised(Exception):
    """Carries a step's StopIteration, which would pass for the end of a coroutine."""


def leaves(error: BaseException) -> list[BaseException]:
    """The exceptions in a group, or else the exception itself. On Python 3.10 a library supplies the groups."""
    if any(cls.__name__ == "BaseExceptionGroup" for cls in type(error).__mro__):
        return [leaf for member in cast(Any, error).exceptions for leaf in leaves(member)]
    return [error]


def as_the_user_raised_it(error: BaseException) -> BaseException:
    """The step's own exception, with a traceback that begins at the user's code, or else at its last frame."""
    if isinstance(error, StopIterationRaised):
        error = error.__cause__ or error
    traceback = error.__traceback__
    while traceback and traceback.tb_next and _is_plumbing(traceback.tb_frame):
        traceback = traceback.tb_next
    return BaseException.with_traceback(error, traceback)


def _is_plumbing(frame: FrameType) -> bool:
    """An exception from a private loop also passes through the future that carries it to the waiting thread."""
    return is_own_frame(frame) or frame.f_globals.get("__package__") == "concurrent.futures"


def cause_other_than_revocation(error: BaseException) -> BaseException | None:
    """A revoked context is expected to raise, but it may have cut short the handling of another error."""
    cause: BaseException | None = error
    while isinstance(cause, ContextRevoked):
        cause = cause.__context__
    return cause if isinstance(cause, Exception | SystemExit) else None


def expired_questions(error: BaseException) -> list[str]:
    """The ids of the questions whose `QuestionExpired` led to this error, or was being handled when it came."""
    found, waiting = {}, [error]
    while waiting:
        if id(each := waiting.pop()) not in found:
            found[id(each)] = each
            waiting += filter(None, (each.__cause__, each.__context__, *leaves(each)))
    return [vars(each)["_question"] for each in found.values() if "_question" in vars(each)]
