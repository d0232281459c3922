"""What model calls cost."""

from __future__ import annotations

from dataclasses import dataclass

from .public import public


@public
@dataclass(frozen=True)
class Usage:
    """Tokens, as the server counted them. Cached input counts as input."""

    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        if not isinstance(other, Usage):
            return NotImplemented
        return Usage(self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens)

    def __radd__(self, other: int) -> Usage:
        # `sum` starts from 0.
        return self if other == 0 else NotImplemented
