"""Makes any text safe to store or to print."""


def printable(value: str) -> str:
    """Text for people, with any lone surrogates spelled out."""
    return value.encode(errors="backslashreplace").decode()


def one_line(value: str) -> str:
    """Stored text for a terminal or a table, with line breaks and control characters spelled out."""
    return value if value.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in value)
