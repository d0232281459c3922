"""Values as text for a model, and a model's text as values."""

from __future__ import annotations

import contextlib
import json
import math
import re
from typing import Any

from .._answers import build, from_text, schema_of, to_plain
from .._checks import printable
from .._errors import InvalidAnswer
from .._retriever.results import Retrieval

_THOUGHTS = re.compile(r"\A\s*<(think|thinking|reasoning)>.*?</\1>\s*", re.DOTALL)
_FENCED = re.compile(r"```(?:[a-zA-Z]\w*(?=\s))?\s*(.*?)(?:```|\Z)", re.DOTALL)


def as_text(value: Any) -> str:
    if not isinstance(value, str | Retrieval):
        with contextlib.suppress(InvalidAnswer):
            return printable(json.dumps(to_plain(value), ensure_ascii=False))
    return printable(str(value))


def without_thoughts(reply: str) -> str:
    return _THOUGHTS.sub("", reply)


def first_json(reply: str, openers: str = "{") -> Any:
    """The first object in the text, whatever is around it. Raises `InvalidAnswer`."""
    text, resume = without_thoughts(reply), 0
    for start in [at for at, character in enumerate(text) if character in openers][:20]:
        try:
            if start >= resume:
                return json.JSONDecoder(strict=False).raw_decode(text, start)[0]
        except json.JSONDecodeError as error:
            resume = error.pos  # A part of a broken object is no answer.
        except RecursionError:
            break
    raise InvalidAnswer("The reply holds no valid JSON.")


class OutputFormat:
    def __init__(self, output_type: Any) -> None:
        self._type = output_type
        self._schema = {} if output_type is str else schema_of(output_type)
        #: The APIs' structured output takes only objects.
        self.api_schema = self._schema if self._schema.get("type") == "object" else None
        kinds = {str(option.get("type", "object")) for option in self._schema.get("anyOf", [self._schema])} - {"null"}
        is_container = kinds <= {"object", "array"} and bool({"type", "anyOf"} & set(self._schema))
        self._openers = "{" * ("object" in kinds) + "[" * ("array" in kinds) if is_container else ""

    @property
    def instruction(self) -> str:
        if choices := self._schema.get("enum"):
            return f"Reply with only one of these: {', '.join(map(as_text, choices))}"
        return f"Reply with only a JSON value that fits this schema: {json.dumps(self._schema)}" if self._schema else ""

    def read(self, reply: str) -> Any:
        """Raises `InvalidAnswer`."""
        text = without_thoughts(reply)
        if not self._schema:
            return text
        plain = from_text(self._schema, text.strip())
        if isinstance(plain, str) and (fenced := _FENCED.search(text)):
            plain = from_text(self._schema, fenced[1].strip())
        if isinstance(plain, str) and self._openers:
            plain = first_json(text, self._openers)
        elif isinstance(plain, str):
            plain = from_text(self._schema, plain.strip("*`'\". \n"))
        if isinstance(plain, float) and not math.isfinite(plain):
            raise InvalidAnswer("The number must be finite.")
        return build(self._type, plain)
