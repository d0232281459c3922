"""A small Django project. Django can be set up only once in a process, so each test of it has a process of its own."""

import functools
import logging
from urllib.parse import urlsplit

from support.databases import dialect, execute
from support.processes import Child


def isolated(test):
    """Runs the test in a child process. Its fixtures and parameters go there as JSON."""

    @functools.wraps(test)
    def run(in_child=None, /, **arguments):
        if in_child is not None:
            return test(**in_child)
        with Child(test, arguments) as child:
            child.finish()

    return run


def database(url, **settings):
    """The entry of `DATABASES` for a test database."""
    if dialect(url) == "sqlite":
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": url.removeprefix("sqlite:///")} | settings
    parts = urlsplit(url)
    where = {"HOST": parts.hostname, "PORT": parts.port, "USER": parts.username, "NAME": parts.path[1:]}
    # With TLS, PyMySQL spends 30 ms on loading the system's certificates for each connection.
    options = {"ssl_disabled": True} if dialect(url) == "mysql" else {}
    return {"ENGINE": f"django.db.backends.{dialect(url)}", **where, "OPTIONS": options} | settings


def configure(**databases):
    import django
    from django.conf import settings

    if any("mysql" in each["ENGINE"] for each in databases.values()):
        import pymysql

        pymysql.install_as_MySQLdb()
    settings.configure(DATABASES=databases, INSTALLED_APPS=["integrations.django_site.shop"])
    django.setup()


class Site(logging.Handler):
    """The project on one database, with its tables, its store and what Perdure has logged."""

    def __init__(self, url, **settings):
        super().__init__()
        configure(default=database(url, **settings))
        from django.core.management import call_command

        from integrations.django_site.shop import models
        from perdure.integrations.django import store

        call_command("migrate", run_syncdb=True, verbosity=0)
        self.url, self.models, self.store, self.logged = url, models, store(), []
        logging.getLogger("perdure").addHandler(self)

    def emit(self, record):
        self.logged.append(record.getMessage())

    def sell(self, note):
        return self.models.Sale.objects.create(note=note)

    def sales(self):
        """What has been committed, as another connection sees it."""
        return sorted(note for (note,) in execute(self.url, "select note from shop_sale"))

    def session(self):
        """The server's id of this thread's connection."""
        from django.db import connection

        with connection.cursor() as cursor:
            cursor.execute("select connection_id()" if dialect(self.url) == "mysql" else "select pg_backend_pid()")
            return cursor.fetchone()[0]

    def cut(self, session):
        is_mysql = dialect(self.url) == "mysql"
        try:
            execute(self.url, f"kill {session}" if is_mysql else f"select pg_terminate_backend({session}, 10000)")
        except Exception:
            # On a slow machine, the session's thread may have ended already.
            if self.is_open(session):
                raise

    def is_open(self, session):
        table, key = ("information_schema.processlist", "id") if "mysql" in self.url else ("pg_stat_activity", "pid")
        return bool(execute(self.url, f"select 1 from {table} where {key} = {session}"))
