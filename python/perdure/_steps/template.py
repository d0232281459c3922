"""Text with the scope's keys in braces."""

from __future__ import annotations

import re
import string
from typing import TYPE_CHECKING

from .._errors import InvalidWorkflow
from .callback import missing_argument

if TYPE_CHECKING:
    from .._driver.call import Call


class Template:
    """`str.format` syntax. Values are put in once, so braces in a user's text stay braces."""

    def __init__(self, what: str, text: str) -> None:
        self.text = text
        try:
            self.keys = list(dict.fromkeys(_keys(text)))
        except ValueError as error:
            raise InvalidWorkflow(f"{what} is not a template: {error}; write a literal brace as {{{{ or }}}}") from None

    def render(self, call: Call, **given: str) -> str:
        for key in self.keys:
            if key not in call.scope and key not in given:
                raise missing_argument(call, key)
        return self.text.format_map({key: given[key] if key in given else call.scope[key] for key in self.keys})


def _keys(text: str) -> list[str]:
    keys = []
    for _, field, spec, _ in string.Formatter().parse(text):
        if field is not None:
            key = re.split(r"[.\[]", field)[0]
            if not re.fullmatch(r"[\w-]+", key) or key.isdigit():
                raise ValueError(f"{{{field}}} does not name a key")
            keys += [key, *_keys(spec or "")]
    return keys
