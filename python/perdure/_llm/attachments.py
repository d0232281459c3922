"""The attachments of an agent's prompt, and of its tools' results.

Each round builds the messages anew, so the first round records the prompt's attachments. Of an attachment that is in
the scope it records only a digest, and pins the key that holds it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from .._base import checks
from .._base.attachments import Attachment, digest_of
from .._base.checks import Names
from .._base.errors import InvalidArgument, InvalidWorkflow
from .._base.escaping import printable
from .._calls.call import Call
from .._calls.callback import Callback, read_key
from .._calls.template import Template
from .._planners.rounds import Decision, Round
from .._text import as_text
from .._values.traversal import attachments_in
from .asking import Messages

#: An attachment itself, or the digest of one that is in a pinned value.
Recorded = Attachment | str


class AttachmentSource:
    """Gives the attachments for a prompt: those that `attachments=` names, or else those that the templates show."""

    def __init__(self, given: Names | Callable[..., Any], templates: list[Template]) -> None:
        self._templates = templates if given is None else []
        self._function = Callback("attachments=", given, offers_scope=True) if callable(given) else None
        names = () if callable(given) else given
        self._keys = checks.texts("a key in attachments=", names)
        self.input_keys = self._function.required_keys if self._function else self._keys

    async def collect(self, call: Call, **given: str) -> tuple[list[Recorded], list[str]]:
        """Returns the attachments as they are recorded, and the keys to pin. `given` fills the templates."""
        scope = call.scope
        shown = [value for template in self._templates for value in template.values(call, **given)]
        found = attachments_in(shown, only_shown=True)
        for key in self._keys:
            found += _listed(read_key(call, key), f"the key {key!r} in attachments= holds")
        if self._function:
            found += _listed(await self._function(call), "attachments= returned")
        held = {key: set(attachments_in(scope[key])) for key in sorted(scope._read_keys) if found and key in scope}
        holders = {each: next((key for key in held if each in held[key]), None) for each in found}
        recorded = [each if holders[each] is None else digest_of(each) for each in found]
        return recorded, sorted({key for key in holders.values() if key is not None})


def first_decision(memo: dict[str, Any], recorded: list[Recorded], pinned: list[str]) -> Decision:
    """The decision that records the first messages, which are in the memo, and their attachments."""
    return Decision(memo | {"attachments": recorded} if recorded else memo, pinned=pinned)


def first_messages(first: Round) -> Messages:
    *before, prompt = first.memo["messages"]
    if attached := _restored(first):
        prompt = prompt | {"content": [*filter(None, [prompt["content"]]), *attached]}
    return [*before, prompt]


def prompt_for_memory(first: Round) -> str:
    """A memory keeps only the descriptions of attachments."""
    return "\n".join([first.memo["prompt"], *(printable(f"{each} is no longer shown.") for each in _restored(first))])


def _restored(first: Round) -> list[Attachment]:
    recorded, by_digest = first.memo.get("attachments", []), {digest_of(it): it for it in attachments_in(first.pinned)}
    try:
        return [each if isinstance(each, Attachment) else by_digest[each] for each in recorded]
    except KeyError:
        raise InvalidWorkflow("a class no longer shows an attachment that the prompt had; restore its field") from None


def content_of(result: Any) -> str | list[str | Attachment]:
    """A tool's result as the content of a message."""
    if not (found := attachments_in(result, only_shown=True)):
        return as_text(result)
    if isinstance(result, list | tuple) and all(isinstance(part, str | Attachment) for part in result):
        return [as_text(part) if isinstance(part, str) else part for part in result]
    return [as_text(result), *found]


def _listed(value: Any, what: str) -> Iterator[Attachment]:
    if isinstance(value, Attachment):
        yield value
    elif isinstance(value, Iterable) and not isinstance(value, str | bytes | bytearray | Mapping):
        for item in value:
            yield from _listed(item, what)
    elif value is not None:
        raise InvalidArgument(
            f"{what} a {type(value).__name__}; give an Attachment(data, media_type), a list of them, or None"
        )
