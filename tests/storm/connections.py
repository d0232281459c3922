"""The application's own tables and connections."""

import sqlite3
from urllib.parse import urlsplit

import psycopg
import pymysql

from support import databases

# The proxy tells the application's statements from Perdure's by this prefix of its tables.
PREFIX = "storm_"
# Effects and receipts have no key, so that a doubled row stays for the audit to find.
TABLES = {
    "effects": "run varchar(40), path varchar(100), kind varchar(10), value varchar(100)",
    "totals": "run varchar(40) primary key, total integer",
    "receipts": "run varchar(40), question varchar(100), value varchar(100)",
}
DRIVER_ERRORS = (sqlite3.OperationalError, psycopg.OperationalError, pymysql.OperationalError, pymysql.InterfaceError)
CONNECT_TIMEOUT = 2


def connect(url):
    """Only connecting has a timeout. Any later deadline is Perdure's."""
    match databases.dialect(url):
        case "postgresql":
            return psycopg.connect(url, connect_timeout=CONNECT_TIMEOUT, prepare_threshold=None)
        case "mysql":
            parts = urlsplit(url)
            where = {"host": parts.hostname, "port": parts.port, "user": parts.username, "database": parts.path[1:]}
            # PyMySQL's `connect_timeout` does not cover the handshake, and it has no public way to lift `read_timeout`.
            connection = pymysql.connect(**where, ssl_disabled=True, read_timeout=CONNECT_TIMEOUT)
            connection._read_timeout = None
            return connection
        case _:
            return databases.connect(url)


def execute(connection, sql, *values):
    connection.cursor().execute(sql if isinstance(connection, sqlite3.Connection) else sql.replace("?", "%s"), values)


def insert(connection, table, *values):
    execute(connection, f"insert into {PREFIX}{table} values ({', '.join('?' * len(values))})", *values)


def create_tables(url):
    databases.execute(url, *(f"create table {PREFIX}{name} ({columns})" for name, columns in TABLES.items()))


def read_tables(url):
    return {name: databases.execute(url, f"select * from {PREFIX}{name}") for name in TABLES}


def unfinished_runs(connection):
    """The ids come from the index, because `store.runs` would read every large result at every poll."""
    cursor = connection.cursor()
    cursor.execute("select id from perdure_runs where status not in ('completed', 'failed', 'cancelled')")
    return [run.decode() if isinstance(run, bytes) else run for (run,) in cursor.fetchall()]
