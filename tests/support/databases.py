"""The application's own connections to a test database, by the store's URL."""

import sqlite3
from contextlib import ExitStack, closing, contextmanager
from tempfile import TemporaryDirectory
from urllib.parse import unquote, urlsplit


def dialect(url):
    return url.partition(":")[0]


def connect(url, *, autocommit=False, **pymysql_options):
    if dialect(url) == "sqlite":
        return sqlite3.connect(url.removeprefix("sqlite:///"), timeout=30, isolation_level=None if autocommit else "")
    if dialect(url) == "postgresql":
        import psycopg

        return psycopg.connect(url, autocommit=autocommit)
    import pymysql

    parts = urlsplit(url)
    where = {"host": parts.hostname, "port": parts.port, "database": parts.path[1:], **pymysql_options}
    return pymysql.connect(**where, user=parts.username, password=unquote(parts.password or ""), autocommit=autocommit)


def execute(url, *statements):
    """The rows of the last statement."""
    # With TLS, PyMySQL spends 30 ms on loading the system's certificates for each connection.
    with closing(connect(url, autocommit=True, ssl_disabled=True)) as connection:
        cursor = connection.cursor()
        for statement in statements:
            cursor.execute(statement)
        return [tuple(row) for row in cursor.fetchall()] if cursor.description else None


def alchemy_url(url, *, is_async=False):
    drivers = {"sqlite": ("pysqlite", "aiosqlite"), "postgresql": ("psycopg",) * 2, "mysql": ("pymysql", "aiomysql")}
    return url.replace(":", f"+{drivers[dialect(url)][is_async]}:", 1)


def native_rows(connection, sql):
    """None if the server refuses the query."""
    try:
        cursor = connection.cursor()
        cursor.execute(sql)
        return [tuple(row) for row in cursor.fetchall()]
    except connection.DatabaseError:
        return None


@contextmanager
def throwaway_databases(kind):
    """Outside pytest: gives a function that makes an empty database, on a server of its own."""
    from support import servers

    with ExitStack() as stack:
        if kind == "sqlite":
            yield lambda: f"sqlite:///{stack.enter_context(TemporaryDirectory())}/database.db"
        else:
            kinds = {"postgres": servers.Postgres, "mariadb": servers.MariaDB, "mysql": servers.MySQL}
            server = stack.enter_context(kinds[kind]())
            yield lambda: stack.enter_context(server.database())
