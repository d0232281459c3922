"""A question before it is recorded, and its answer as an instance of its type."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from .. import _core
from .._base.checks import Duration, text
from .._base.errors import InvalidAnswer, InvalidArgument, InvalidWorkflow
from .._base.escaping import printable
from .._values import encode


class Form(NamedTuple):
    """How a question is answered, beyond its schema. `Form` in the Rust core describes the fields."""

    quorum: int | None = None
    initial: _core.Blob | None = None
    schema: str | None = None
    default: _core.Blob | None = None
    arguments_schema: str | None = None


class QuestionDraft(NamedTuple):
    name: str | None
    prompt: str
    data: list[tuple[str, _core.Blob]]
    schema: str
    #: The description from which another process finds the answer's type.
    answer_type: str | None
    form: Form


# What an agent waits for. It is the id of a question that is still open, a timer's name and duration, or a new question
# with its timeout and, if an earlier answer could not be used, that question's id and the reason.
Ask: TypeAlias = str | tuple[str, int] | tuple[QuestionDraft, int | None, tuple[str, str] | None]


def schema_of(answer_type: Any) -> dict[str, Any]:
    if answer_type is None:
        return {}
    from .. import _answers

    return _answers.schema_of(answer_type)


def draft(
    name: str | None, prompt: str, answer_type: Any, data: Mapping[str, Any] | None, form: Form | None = None
) -> QuestionDraft:
    import json

    from .. import _answers

    if not isinstance(prompt, str):
        raise InvalidArgument(
            f"a question's prompt must be a str, not {type(prompt).__name__}; attach other things as data"
        )
    schema = schema_of(answer_type)
    attached = [(text("a key of a question's data", key), encode(value, key)) for key, value in (data or {}).items()]
    for_forms = schema and _answers.schema_of(answer_type, for_forms=True)
    form = (form or Form())._replace(schema=None if for_forms == schema else json.dumps(for_forms))
    described = _answers.describe_type(answer_type) if schema else None
    return QuestionDraft(name, printable(prompt), attached, json.dumps(schema), described, form)


def approval_draft(name: str, tool: str, arguments: dict[str, Any], schema: Mapping[str, Any]) -> QuestionDraft:
    """The question whether a tool may be called. `schema` describes the arguments, which a person may change."""
    import json

    prompt = f"Allow {tool} with these arguments?\n{json.dumps(arguments, ensure_ascii=False)}"
    return draft(name, prompt, bool, {"tool": tool, "arguments": arguments}, Form(arguments_schema=json.dumps(schema)))


def stored_default(name: str, default: Any, answer_type: Any, timeout: Duration | None) -> _core.Blob | None:
    """Encodes the result of a wait that times out, as an instance of its type. `...` stands for no default."""
    if default is ...:
        return None
    if timeout is None:
        raise InvalidWorkflow(f"the default of {name!r} would never be used; give it a timeout= too")
    if default is not None and schema_of(answer_type):
        from .._answers import build, to_plain

        try:
            default = build(answer_type, to_plain(default))
        except InvalidAnswer as error:
            raise InvalidWorkflow(f"the default of {name!r} does not fit its answer_type: {error}") from None
    return encode(default, name)


def take_answer(answer: _core.Blob, answer_type: Any, read: Callable[[_core.Blob], Any], key: str) -> _core.Blob:
    """Turns a stored answer into a stored instance of its type, or raises `InvalidAnswer`."""
    if not schema_of(answer_type):
        return answer
    from .._answers import build, to_plain

    return encode(build(answer_type, to_plain(read(answer))), key)
