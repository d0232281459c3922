"""The step that asks a person."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .. import _core
from .._base import checks
from .._base.checks import Duration, Names, text
from .._base.errors import InvalidAnswer, InvalidArgument
from .._base.escaping import printable
from .._calls.call import Call
from .._calls.callback import Callback, read_key
from .._calls.template import Template
from .._runs.drafts import Form, QuestionDraft, draft, schema_of, take_answer
from .._values import encode
from .agent import as_step
from .step import Step, StepLike
from .waits import TimedWait


class Human(TimedWait):
    _kind = "human"
    _call_kinds = ("prompt", "accept", "default")
    _prompt_source: Template | Callback
    _initial_source: str | Callback | None
    _answer_type: Any
    _show: list[str]
    _quorum: int

    @property
    def shown_keys(self) -> list[str]:
        """The keys whose values it puts before a person. A value that the answer replaces is not among them."""
        prompt = self._prompt_source
        keys = prompt.keys if isinstance(prompt, Template) else prompt.required_keys
        return [*keys, *self._show, *(key for key in self._initial_keys if key != self.output_key)]

    @property
    def _initial_keys(self) -> list[str]:
        source = self._initial_source
        return source.required_keys if isinstance(source, Callback) else [source] if source else []

    @property
    def input_keys(self) -> list[str]:
        in_meanwhile = (key for _, step in self._children for key in step.input_keys)
        return list(dict.fromkeys([*self.shown_keys, *self._initial_keys, *in_meanwhile]))

    async def _draft(self, call: Call) -> QuestionDraft:
        source = self._prompt_source
        prompt = source.render(call) if isinstance(source, Template) else await source(call)
        data = {key: read_key(call, key) for key in self._show}
        quorum = self._quorum if self._quorum > 1 else None
        form = Form(quorum, await self._initial_value(call), default=self._default_value)
        return draft(None, prompt, self._answer_type, data, form)

    async def _initial_value(self, call: Call) -> _core.Blob | None:
        from .._answers import to_plain

        source, what = self._initial_source, f"initial= of {self.name!r}"
        value = await source(call) if isinstance(source, Callback) else source and read_key(call, source)
        if value is not None and (schema := schema_of(self._answer_type)):
            try:
                value = to_plain(_under_aliases(value, self._answer_type))
            except InvalidAnswer as error:
                raise InvalidArgument(f"{what} cannot fill a form: {error}") from None
            if (fields := schema.get("properties")) and not (isinstance(value, Mapping) and fields.keys() & value):
                if value == {}:
                    return None
                raise InvalidArgument(f"{what} must have some of the fields {list(fields)}, and is {value!r:.100}")
        return None if value is None else encode(value, what)

    async def _prompt(self, call: Call) -> _core.Reply:
        return _core.Reply.ask(await self._draft(call), [])

    async def _accept(self, call: Call, answer: _core.Blob, _: str | None, names: list[str]) -> _core.Reply:
        try:
            # The question may have been asked before a deploy raised the quorum.
            if max(len(names), 1) < self._quorum:
                raise InvalidAnswer(f"{self._quorum} people now have to agree.")
            result = take_answer(answer, self._answer_type, call.decode, self.output_key)
        except InvalidAnswer as error:
            return _core.Reply.rejected(printable(str(error)), await self._draft(call))
        return _core.Reply.done(result, self._by_write(names))

    async def _default(self, call: Call) -> _core.Reply:
        assert self._default_value
        return _core.Reply.done(self._default_value, self._by_write([]))

    def _by_write(self, names: list[str]) -> list[tuple[str, _core.Blob | None, bool]]:
        key, who = self._settings["by_key"], names if self._quorum > 1 else next(reversed(names), None)
        return [(key, encode(who, key), False)] if key else []


def _under_aliases(value: Any, answer_type: Any) -> Any:
    """A form knows the fields of a pydantic model by their aliases."""
    aliases = {name: field.alias for name, field in getattr(answer_type, "model_fields", {}).items() if field.alias}
    return {aliases.get(key, key): value[key] for key in value} if aliases and isinstance(value, Mapping) else value


def human(
    output_key: str,
    *,
    prompt: str | Callable[..., Any],
    answer_type: Any = None,
    show: Names = (),
    timeout: Duration | None = None,
    default: Any = ...,
    initial: str | Callable[..., Any] | None = None,
    quorum: int = 1,
    by_key: str | None = None,
    meanwhile: StepLike | None = None,
    name: str | None = None,
    renamed_from: Names = None,
) -> Step:
    """Makes a step that asks a person, and waits for the answer. It asks even if `output_key` is in the scope.

    Args:
        output_key: The key of the scope under which the answer is written.
        prompt: The question. It is a template over the scope, or a function whose parameters are read from the scope.
        answer_type: The type that the answer must have, such as `bool`, a `Literal` or a dataclass. None accepts any.
        show: The keys of the scope whose values are attached to the question as its data.
        timeout: How long to wait, in seconds or as a `timedelta`. The default is no limit.
        default: The answer once `timeout` has passed. Without a default the run fails with `QuestionExpired`.
        initial: A key of the scope whose value fills the form, to be edited. It may also be a function that returns the
            value, and whose parameters are read from the scope.
        quorum: How many different `by` names have to give the same answer. The first value to get there is the answer.
        by_key: The key under which the name of whoever answered is written, or None if there is no name. With a
            `quorum` above 1 it is the list of those who agreed.
        meanwhile: A step that runs while the question is open, and is stopped when it closes. Its agents find the
            question in `ctx.question`. Its writes end with it, and its failure leaves the question open.
        name: The step's name. The default is `output_key`.
        renamed_from: The step's earlier names, so that runs recorded under them can go on.

    Returns:
        The step.

    Raises:
        InvalidArgument: An argument cannot be used, such as a type that no form can ask for.
        InvalidWorkflow: The prompt is no valid template, or `default` has no `timeout` or does not fit the type.
    """
    output_key = text("output_key", output_key)
    step = Human(output_key if name is None else name, renamed_from, output_key)
    step._answer_type, step._types, step._show = answer_type, [answer_type], checks.texts("show", show)
    step._quorum = checks.count("quorum", quorum)
    what = f"the prompt of {output_key!r}"
    step._prompt_source = Template(what, prompt, reader="person") if isinstance(prompt, str) else Callback(what, prompt)
    if callable(initial):
        step._initial_source = Callback(f"initial= of {output_key!r}", initial)
    elif isinstance(initial, str | None):
        step._initial_source = checks.optional_text("initial", initial)
    else:
        raise InvalidArgument(f"initial= takes a key or a function, not {initial!r:.100}; write initial=lambda: ...")
    if callbacks := [each for each in (step._prompt_source, step._initial_source) if isinstance(each, Callback)]:
        step._callbacks = {"prompt": callbacks, "accept": callbacks}
    if by_key == output_key:
        raise InvalidArgument(f"by_key and output_key are both {by_key!r}; give each a key of its own")
    step._settings = {"by_key": checks.optional_text("by_key", by_key)}
    step._children = [] if meanwhile is None else [(None, as_step(meanwhile))]
    schema_of(answer_type)  # A type that no form can ask for is refused now.
    step._set_timeout(timeout, default, answer_type)
    return step
