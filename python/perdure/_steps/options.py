"""The options of an agent, for the calls that take them as `**options`."""

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from .._base.checks import Duration, Names
from .._base.errors import InvalidArgument
from .limits import Limits
from .retry import Retry

if sys.version_info >= (3, 11):
    from typing import Unpack as Unpack
elif TYPE_CHECKING:
    from typing_extensions import Unpack as Unpack
else:

    class Unpack:
        """Lets Python 3.10, whose `typing` has no `Unpack`, evaluate the annotations that use it."""

        def __class_getitem__(cls, options: object) -> object:
            return Any


# A call cannot have an option both as a named parameter and in `**options`. So `name` and `output_key`, which some
# calls have as parameters, are added separately.
class CommonOptions(TypedDict, total=False):
    """The options of `agent`, apart from `name` and `output_key`."""

    optional: bool
    retry: Retry | None
    timeout: Duration | None
    on_error: Callable[..., Any] | None
    transaction: Callable[[], Any] | None
    compensate: Callable[..., Any] | None
    limits: Limits
    description: str | None
    renamed_from: Names


class OptionsWithName(CommonOptions, total=False):
    """The options of `agent`, apart from `output_key`."""

    name: str | None


class OptionsWithOutputKey(CommonOptions, total=False):
    """The options of `agent`, apart from `name`."""

    output_key: str | None


class AgentOptions(OptionsWithName, OptionsWithOutputKey, total=False):
    """All the options of `agent`."""


def check_options(function: Callable[..., Any], given: Mapping[str, object], accepted: type) -> None:
    """Refuses a keyword that the `accepted` TypedDict lacks, in the name of the public function that was given it.

    Python's own error would name the inner constructor to which the keyword is passed on.
    """
    if unknown := [key for key in given if key not in accepted.__annotations__]:
        import difflib
        import inspect

        parameters = inspect.signature(function).parameters.values()
        named = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) and p.name != "self"]
        known = [*named, *accepted.__annotations__]
        close = difflib.get_close_matches(unknown[0].lower(), known, 1)
        fix = f"did you mean {close[0]!r}?" if close else f"it takes {', '.join(known)}"
        call = function.__qualname__.removesuffix(".__init__")
        raise InvalidArgument(f"{call}() got an unexpected keyword argument {unknown[0]!r}; {fix}")
