"""A count with its noun."""


def counted(count: int, noun: str) -> str:
    """Writes "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
