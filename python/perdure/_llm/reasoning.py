"""Takes a model's reasoning out of its reply."""

from __future__ import annotations

import re

from .._base.errors import InvalidAnswer

_NAMES = "think|thinking|reasoning"
_LEADING = re.compile(rf"\A\s*(<({_NAMES})>.*?</\2>|\[THINK\].*?\[/THINK\])\s*", re.DOTALL)
_TAG = re.compile(rf"<(/?)({_NAMES}|thought)>|\[(/?)THINK\]", re.IGNORECASE)


def without_reasoning(reply: str) -> str:
    """The text after the reasoning with which the reply begins.

    Some servers put the opening tag in the prompt, and the reply then has only the closing one.
    """
    while (rest := _LEADING.sub("", reply)) != reply:
        reply = rest
    first = _TAG.search(reply)
    if first and _closes(first) and not _is_quoted(reply, first) and not _is_in_sentence(reply, first):
        return without_reasoning(reply[first.end() :].lstrip())
    return reply


def answer_part(reply: str) -> str:
    """The text outside all of the reply's reasoning, from which a value can be read.

    Raises `InvalidAnswer` if the reply ends inside its reasoning with nothing before it.
    """
    text = without_reasoning(reply)
    parts: list[str] = []
    start: int | None = 0
    for tag in (tag for tag in _TAG.finditer(text) if not _is_quoted(text, tag)):
        if start is not None:
            parts = [] if _closes(tag) else [*parts, text[start : tag.start()]]
        start = tag.end() if _closes(tag) else None
    if start is None and not "".join(parts).strip():
        raise InvalidAnswer("The reply ends inside its reasoning.")
    return "".join(parts) + ("" if start is None else text[start:])


def _closes(tag: re.Match[str]) -> bool:
    return bool(tag[1] or tag[3])


def _is_quoted(text: str, tag: re.Match[str]) -> bool:
    """Whether the tag is in code or in a string."""
    before, after = text[: tag.start()], text[tag.end() :]
    if before.count("```") % 2 and after.count("```") % 2:
        return True
    before, after = before.rpartition("\n")[2], after.partition("\n")[0]
    for quote in '`"':
        if all(len(re.findall(rf"(?<!\\){quote}", side)) % 2 for side in (before, after)):
            return True
    return before.endswith("'") and after.startswith("'")


def _is_in_sentence(text: str, tag: re.Match[str]) -> bool:
    """Whether the reply only mentions the tag. A tag that ends reasoning stands between a sentence and an answer."""
    before, after = text[: tag.start()].rpartition("\n")[2], text[tag.end() :]
    is_indented = before.startswith(("    ", "\t"))
    return is_indented or not after.strip() or bool(re.search(r"([\w,:] |[*_(]|\A[-*>] )\Z", before))
