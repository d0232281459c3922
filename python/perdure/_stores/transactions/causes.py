"""Why a statement on the user's connection failed, whichever driver raised the error."""

from __future__ import annotations

from collections.abc import Iterator

# These codes of PostgreSQL, MySQL, MariaDB and SQLite mean a serialization failure, a deadlock or a busy file.
_CONFLICTS = {"40001", "40P01", "1213", "1020", "5"}
# These mean that a table is missing, or that the role may not use it.
_NO_TABLE = {"42P01", "42501", "42703", "3F000", "1044", "1046", "1049", "1054", "1142", "1143", "1146", "1"}
# sqlite3 has no attribute for the code before Python 3.11.
_SQLITE_CODES = {"no such table": "1", "database is locked": "5", "disk I/O error": "10", "disk is full": "13"}
# An error while connecting has no SQLSTATE. These are the words of PostgreSQL, PgBouncer and MySQL.
_CONNECTION_LIMITS = "too many c", "connection slots are reserved", "no more connections", "max_user_connections"


class Unanswered(TimeoutError):
    """The connection went silent, and was shut down."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def codes(error: BaseException) -> list[str]:
    """The database's own codes in the error and its causes."""
    return [str(code) for code in map(_code, causes(error)) if code]


def _code(error: BaseException) -> object:
    driver = type(error).__module__.partition(".")[0]
    if driver in ("pymysql", "MySQLdb"):
        return error.args[0] if error.args else None
    if driver == "sqlite3":
        return next((code for words, code in _SQLITE_CODES.items() if words in str(error)), None)
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)


def is_conflict(error: BaseException) -> bool:
    """Whether the database rolled the transaction back because of another, and asks for it to be run again."""
    return not _CONFLICTS.isdisjoint(codes(error))


def is_missing_table(error: BaseException) -> bool:
    return not _NO_TABLE.isdisjoint(codes(error))


def is_unreachable(error: BaseException) -> bool:
    """Whether an error while connecting comes from a driver or the network, and not from the user's code."""
    names = {cls.__name__ for cls in type(error).__mro__}
    return not names.isdisjoint(("OperationalError", "InterfaceError", "ConnectionError", "TimeoutError"))


def is_connection_limit(error: BaseException) -> bool:
    return any(words in str(error).lower() for words in _CONNECTION_LIMITS)
