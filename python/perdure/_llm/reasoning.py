"""Takes a model's reasoning out of its reply."""

from __future__ import annotations

import re

from .._errors import InvalidAnswer

_NAMES = "think|thinking|reasoning"
_LEADING = re.compile(rf"\A\s*(<({_NAMES})>.*?</\2>|\[THINK\].*?\[/THINK\])\s*", re.DOTALL)
_TAG = re.compile(rf"<(/?)({_NAMES}|thought)>|\[(/?)THINK\]", re.IGNORECASE)


def without_reasoning(reply: str) -> str:
    """The text after the reasoning with which the reply begins.

    Some servers put the opening tag in the prompt, and the reply then has only the closing one.
    """
    while (rest := _LEADING.sub("", reply)) != reply:
        reply = rest
    while (first := next(iter(_tags(reply)), None)) and _closes(first):
        reply = reply[first.end() :].lstrip()
    return reply


def answer_part(reply: str) -> str:
    """For a reply from which a value is read: the text outside all of its reasoning. Raises `InvalidAnswer`."""
    text = without_reasoning(reply)
    parts: list[str] = []
    start: int | None = 0
    for tag in _tags(text):
        if start is not None:
            parts = [] if _closes(tag) else [*parts, text[start : tag.start()]]
        start = tag.end() if _closes(tag) else None
    if start is None and not "".join(parts).strip():
        raise InvalidAnswer("The reply ends inside its reasoning.")
    return "".join(parts) + ("" if start is None else text[start:])


def _closes(tag: re.Match[str]) -> bool:
    return bool(tag[1] or tag[3])


def _tags(text: str) -> list[re.Match[str]]:
    return [tag for tag in _TAG.finditer(text) if not _is_mentioned(text, tag)]


def _is_mentioned(text: str, tag: re.Match[str]) -> bool:
    """Whether the tag is being quoted or talked about: in code, in a string, or in the middle of a sentence."""
    before, after = text[: tag.start()], text[tag.end() :]
    if before.count("```") % 2 and after.count("```") % 2:
        return True
    before, after = before.rpartition("\n")[2], after.partition("\n")[0]
    for quote in '`"':
        if all(len(re.findall(rf"(?<!\\){quote}", side)) % 2 for side in (before, after)):
            return True
    if before.endswith("'") and after.startswith("'"):
        return True
    return bool(re.search(r"[\w,:] \(?\Z", before) and re.match(r" [a-z]+ |[.,;)?!]", after))
