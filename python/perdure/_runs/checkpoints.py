"""The names under which `ctx.once` records results and failures."""

# These prefixes are part of the stored format. Any other name that begins with NUL is one of Perdure's own.
_ON_ERROR, _FAILURE = "on_error\0", "\0failure "


def result_name(name: str, kind: str) -> str:
    """Returns the stored name of a result. Those of `on_error` get a prefix, to keep them apart from the agent's."""
    return _ON_ERROR + name if kind == "recover" else name


def failure_name(name: str, kind: str, attempt: int, try_number: int) -> str:
    """Returns the stored name of a failure. Unlike a result, it counts only for one try of one attempt."""
    return f"{_FAILURE}{attempt} {try_number} {result_name(name, kind)}"


def timer_name(name: str, kind: str) -> str:
    """Returns the stored name of the end of a `ctx.sleep`."""
    return f"\0timer {result_name(name, kind)}"


def read_name(stored: str) -> tuple[str | None, bool]:
    """Returns the name that the user gave, or None for one of Perdure's own, and whether the record is a failure."""
    has_failed = stored.startswith(_FAILURE)
    name = (stored.split(" ", 3)[3] if has_failed else stored).removeprefix(_ON_ERROR)
    return None if name.startswith("\0") else name, has_failed
