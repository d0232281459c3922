"""What model calls cost."""

from dataclasses import dataclass

from .public import public


@public
@dataclass(frozen=True)
class Usage:
    """The tokens of one or more model calls, as the server counted them. Add usages with `+` or `sum`.

    Attributes:
        input_tokens: The tokens that were sent to the model, cached ones included.
        output_tokens: The tokens that the model wrote.
    """

    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        """The input and output tokens together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        if not isinstance(other, Usage):
            return NotImplemented
        return Usage(self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens)

    def __radd__(self, other: int) -> "Usage":
        # `sum` starts from 0.
        return self if other == 0 else NotImplemented
