"""Makes any text safe to store or to print."""


def printable(value: str) -> str:
    """Escapes any lone surrogates, which cannot be encoded as UTF-8."""
    return value.encode(errors="backslashreplace").decode()


def one_line(value: str) -> str:
    """Escapes line breaks and control characters, so that stored text is safe in a terminal or a table."""
    return value if value.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in value)
