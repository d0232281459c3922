"""Reads typed values from a model's reply."""

from __future__ import annotations

import contextlib
import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._answers import build, from_text, schema_of
from .._base.errors import InvalidAnswer
from .._text import as_text
from .reasoning import answer_part, without_reasoning

_FENCED = re.compile(r"```(?:[a-zA-Z]\w*(?=\s))?\s*(.*?)(?:```|\Z)", re.DOTALL)
# This matches the words with which a model introduces its real answer, such as "Final answer:".
_CONCLUSION = re.compile(
    r"(\b(final|corrected|revised)( \w+)?|\bcorrection|(\A|[\n.!?])\W*(so,? )?(the |my )?answer)( is)?\W*(json\s*)?\Z",
    re.IGNORECASE,
)
_MAX_CANDIDATES = 50
_BROKEN = object()


class _Candidate(NamedTuple):
    """A value in a reply, which may be its answer, a draft or an example."""

    start: int
    end: int
    value: Any


def json_in(reply: str, openers: str = "{", fits: Callable[[Any], bool] = lambda _: True) -> Any:
    """The JSON value that the reply gives as its answer, whatever is around it. Raises `InvalidAnswer`."""
    text = answer_part(reply)
    return _answer_among(text, list(_json_candidates(text, openers)), fits)


def _json_candidates(text: str, openers: str) -> Iterator[_Candidate]:
    resume = 0
    opener = re.compile(f"[{re.escape(openers)}]")
    for _ in range(_MAX_CANDIDATES):
        if not (found := opener.search(text, resume)):
            return
        start = found.start()
        try:
            value, resume = json.JSONDecoder(strict=False).raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A broken object stays a candidate, so that neither a part of it nor an earlier draft becomes the answer.
            value, resume = _BROKEN, max(error.pos, start + 1)
            if not re.match(r"""[\[{\s]+["']""", text[start : start + 100]):
                continue
        except (RecursionError, ValueError):
            return
        yield _Candidate(start, resume, value)


def _answer_among(text: str, candidates: list[_Candidate], fits: Callable[[Any], bool]) -> Any:
    """Picks the value that the reply means as its answer.

    If it holds several and does not say which, `InvalidAnswer` is raised, so that the model is asked again.
    """
    if len(candidates) > 1:
        last = candidates[-1]
        if _CONCLUSION.search(text[candidates[-2].end : last.start][-200:]):
            candidates = [last]
        elif any(each.value is _BROKEN or each.value != last.value for each in candidates):
            # A broken value may be the one that was meant.
            candidates = [each for each in candidates if each.value is _BROKEN or fits(each.value)] or [last]
    if not candidates or candidates[0].value is _BROKEN:
        raise InvalidAnswer("The reply holds no valid JSON.")
    if any(each.value != candidates[0].value for each in candidates):
        raise InvalidAnswer("The reply holds several different values. Give only the final one.")
    return candidates[0].value


class OutputFormat:
    """Tells the model which type to reply with, and reads that type from its reply."""

    def __init__(self, output_type: Any) -> None:
        self._type = output_type
        self.schema = {} if output_type is str else schema_of(output_type)
        #: The APIs' structured output takes only objects.
        self.api_schema = self.schema if self.schema.get("type") == "object" else None
        kinds = {str(option.get("type", "object")) for option in self.schema.get("anyOf", [self.schema])} - {"null"}
        is_container = kinds <= {"object", "array"} and bool({"type", "anyOf"} & set(self.schema))
        self._openers = "{" * ("object" in kinds) + "[" * ("array" in kinds) if is_container else ""

    @property
    def instruction(self) -> str:
        if choices := self.schema.get("enum"):
            return f"Reply with only one of these: {', '.join(map(as_text, choices))}"
        return f"Reply with only a JSON value that fits this schema: {json.dumps(self.schema)}" if self.schema else ""

    def read(self, reply: str) -> Any:
        """Returns the reply as a value of the output type, or raises `InvalidAnswer`."""
        if not self.schema:
            return without_reasoning(reply)
        text = answer_part(reply)
        plain = from_text(self.schema, text.strip())
        if isinstance(plain, str):
            fenced = [_Candidate(*block.span(), self._scalar(block[1])) for block in _FENCED.finditer(text)]
            found = list(_json_candidates(text, self._openers)) if self._openers else []
            if found or fenced or self._openers:
                plain = _answer_among(text, found or fenced, self._fits)
            else:
                plain = self._scalar(plain)
        if isinstance(plain, float) and not math.isfinite(plain):
            raise InvalidAnswer("The number must be finite.")
        return build(self._type, plain)

    def _scalar(self, text: str) -> Any:
        plain = from_text(self.schema, text.strip())
        return from_text(self.schema, plain.strip("*`'\". \n")) if isinstance(plain, str) else plain

    def _fits(self, plain: Any) -> bool:
        with contextlib.suppress(InvalidAnswer):
            build(self._type, plain)
            return True
        return False
