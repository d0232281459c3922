"""`store()` follows `DATABASES`, and the command line and the retriever follow the project."""

import os
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from django.db import connections, migrations
from django.db.migrations.state import ProjectState

from integrations.django_site import Site, configure, database, isolated
from perdure import InvalidArgument, QueryRefused, SqlRetriever, SqlStore, StoreError, Workflow, agent
from perdure.integrations.django import store
from support.databases import execute

PASSWORD = "p@ss:/w?o#r%41d +é&="


def changed(options=(), **settings):
    """Changes the default database's settings, as a test runner does."""
    connections["default"].settings_dict.update(settings, OPTIONS=dict(options))


def works(shared):
    return Workflow("w", lambda: "fine", store=shared).run().output == "fine"


def refusal(shared, kind=InvalidArgument):
    with pytest.raises(kind) as raised:
        works(shared)
    assert "secret" not in f"{raised.value} {shared!r}" and PASSWORD not in f"{raised.value} {shared!r}"
    return str(raised.value)


@pytest.fixture
def on_postgres(postgres, new_database):
    url = new_database("postgres")
    name = url.rpartition("/")[2]
    execute(url, f'create role "{name} owner"; create user {name} password \'{PASSWORD}\' in role "{name} owner"')
    execute(url, f'create schema sales authorization "{name} owner"')
    yield url, name, postgres.folder, postgres.certificate
    execute(url, f'drop owned by "{name} owner"', f'drop role {name}, "{name} owner"')


@isolated
def test_postgres_settings_are_followed_or_refused(on_postgres):
    url, name, folder, certificate = on_postgres
    configure(default=database(url))
    shared = store()
    options = {"options": "-c search_path=sales", "assume_role": f"{name} owner", "isolation_level": 2, "pool": False}
    tls = {"sslmode": "verify-full", "sslrootcert": Path(certificate)}
    changed(options | tls, USER=name, PASSWORD=PASSWORD, HOST="localhost")
    assert works(shared) and PASSWORD not in repr(shared)
    tables = "select distinct schemaname, tableowner from pg_tables where tablename like 'perdure%'"
    assert execute(url, tables) == [("sales", f"{name} owner")]
    encrypted = f"select distinct ssl from pg_stat_ssl join pg_stat_activity using (pid) where usename = '{name}'"
    assert execute(url, encrypted) == [(True,)]

    changed({"sslmode": "verify-full", "sslrootcert": "system"})
    assert "certificate" in refusal(shared, StoreError)
    for option in ("sslcrl", "krbsrvname", "made_up"):
        changed(tls | {option: "secret"})
        assert option in refusal(shared)

    changed({"application_name": "by socket"}, USER="postgres", PASSWORD="", HOST=folder)
    assert works(shared)
    assert execute(url, "select distinct client_port from pg_stat_activity where application_name = 'by socket'") == [
        (-1,)
    ]
    changed({"dbname": name, "user": "nobody"}, NAME="elsewhere", HOST="127.0.0.1,127.0.0.1")
    assert len(shared.runs()) == 1


@pytest.fixture
def on_mariadb(mariadb, new_database):
    url = new_database("mariadb")
    name = url.rpartition("/")[2][-30:]
    execute(url, f"create user {name} identified by '{PASSWORD}' require ssl", f"grant all on * to {name}")
    yield url, name, mariadb.folder, mariadb.certificate
    execute(url, f"drop user {name}")


@isolated
def test_mysql_settings_are_followed_or_refused(on_mariadb):
    url, name, folder, certificate = on_mariadb
    configure(default=database(url))
    shared = store()
    usual = {"charset": "utf8mb4", "init_command": "SET sql_mode='STRICT_TRANS_TABLES'; set @a = 1;"}
    changed(usual | {"ssl": {"ca": certificate}}, USER=name, PASSWORD=PASSWORD, HOST="localhost")
    assert works(shared)
    changed({"ssl_mode": "VERIFY_IDENTITY"})
    assert "certificate" in refusal(shared, StoreError)
    for option, value in [
        ("read_default_file", "secret"),
        ("init_command", "SET @a = 1; USE secret"),
        ("init_command", "SET  ROLE secret"),
        ("ssl", {"cipher": "secret"}),
        ("ssl", object()),
        ("auth_plugin", "secret"),
    ]:
        changed({option: value})
        assert option in refusal(shared)
    changed(USER="root", PASSWORD="", HOST=f"{folder}/socket", PORT="")
    assert len(shared.runs()) == 1


@isolated
def test_sqlite_settings_and_other_engines(tmp_path):
    path = Path(tmp_path, "a b%41?#.db")
    configure(
        default={"ENGINE": "django.db.backends.sqlite3", "NAME": path, "OPTIONS": {"timeout": 5}},
        other={"ENGINE": "django.db.backends.dummy"},
    )
    shared = store(table_prefix="flow_", encryption_keys=[bytes(32)])
    assert works(shared) and "flow_runs" in connections["default"].introspection.table_names()
    with pytest.raises(StoreError, match="encrypted"):
        store(table_prefix="flow_").get(shared.runs()[0].id)
    changed(NAME=f"file:{tmp_path}/uri.db?mode=rwc")
    assert shared.runs() == [] and Path(tmp_path, "uri.db").exists()
    changed(NAME="file:memorydb_default?mode=memory&cache=shared")
    assert "DATABASES['default']['TEST']['NAME']" in refusal(shared)
    assert "ENGINE django.db.backends.dummy" in refusal(store("other"))
    assert "DATABASES has no 'sales'" in refusal(store("sales"))
    changed(NAME=path)
    connections["default"].get_connection_params = lambda: {}
    assert "its own connection parameters" in refusal(shared)


def test_a_store_asks_its_function_on_each_use(tmp_path):
    names = []
    moving = SqlStore(lambda: tmp_path / names[-1])
    moving.close()
    moving.encryption_keys = [bytes(32)]
    for name in ("first.db", "second.db"):
        names.append(name)
        Workflow("w", store=moving).run(run_id=name)
        assert [run.id for run in SqlStore(tmp_path / name, encryption_keys=[bytes(32)]).runs()] == [name]
        with pytest.raises(StoreError, match="encrypted"):
            SqlStore(tmp_path / name).get(name)


@isolated
def test_a_migration_can_make_the_tables(store_url):
    configure(default=database(store_url))
    shared = store(create_tables=False)
    migration = migrations.Migration("perdure", "shop")
    migration.operations = [migrations.RunSQL(shared.schema_statements())]
    with connections["default"].schema_editor() as editor:
        migration.apply(ProjectState(), editor)
    assert works(shared)


FLOWS = """
from integrations.django_site.shop.models import Sale
from perdure import SqlRetriever, Workflow, agent
from perdure.integrations.django import atomic, store

shared = store()
sell = agent(lambda: Sale.objects.create(note="x").note, name="a", transaction=atomic())
selling = Workflow("selling", sell, store=shared)
retriever = SqlRetriever.from_django("shop", shared, None)
"""
TESTS = """
from django.test import SimpleTestCase, TransactionTestCase


class WithoutDatabase(SimpleTestCase):
    def test_it(self):
        with self.assertRaisesRegex(AssertionError, "not allowed"):
            flows.selling.start()


class Selling(TransactionTestCase):
    def test_it(self):
        from flows import Sale, retriever, selling

        self.addCleanup(retriever.close)
        selling.run()
        assert Sale.objects.count() == 1 and retriever.query("select note from shop_sale").rows == [("x",)]
"""


def make_project(folder, url):
    settings = {
        "DATABASES": {"default": database(url, TEST={"NAME": f"{folder}/test.db"} if "sqlite" in url else {})},
        "INSTALLED_APPS": ["integrations.django_site.shop"],
    }
    (folder / "settings.py").write_text("".join(f"{name} = {value!r}\n" for name, value in settings.items()))
    (folder / "flows.py").write_text(FLOWS)

    def python(*arguments, **variables):
        env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "DJANGO_SETTINGS_MODULE": "settings"}
        command = [sys.executable, "-m", *arguments]
        return subprocess.run(command, cwd=folder, env=env | variables, capture_output=True, text=True)

    return python


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_store_made_at_import_follows_the_test_runner(tmp_path, new_database, kind):
    python = make_project(tmp_path, url := new_database(kind))
    # The runner imports this before it makes the test database, and in the end it has to drop that.
    (tmp_path / "test_selling.py").write_text(f"import flows\n\nflows.shared.runs()\n{TESTS}")
    done = python("django", "test", "--noinput")
    assert done.returncode == 0 and "Ran 2 tests" in done.stderr, done.stderr
    assert execute(url, "select count(*) from perdure_runs") == [(0,)]


def test_the_command_line_sets_django_up(tmp_path, new_database):
    python = make_project(tmp_path, url := new_database("sqlite"))
    execute(url, "create table shop_sale (id integer primary key, note, customer_id, agent_id)")
    with SqlStore(url) as same:
        Workflow("selling", agent(lambda: 1, name="a"), store=same).start()
    done = python("perdure", "worker", "flows:selling", "--until-idle", DJANGO_SETTINGS_MODULE="")
    assert done.returncode and "set DJANGO_SETTINGS_MODULE" in done.stderr
    done = python("perdure", "worker", "flows.py:selling", "--until-idle")
    assert done.stdout == "Runs taken up: 1.\n", done.stderr
    assert execute(url, "select note from shop_sale") == [("x",)]

    # This program's settings can be read only once its own first lines have run.
    (tmp_path / "late_settings.py").write_text("import os\nfrom settings import *\nos.environ['FROM_DOTENV']\n")
    prepare = "import os, django\nos.environ['FROM_DOTENV'] = '1'\ndjango.setup()\n"
    (tmp_path / "own.py").write_text(f"{prepare}from flows import selling\n")
    done = python("perdure", "worker", "own:selling", "--until-idle", DJANGO_SETTINGS_MODULE="late_settings")
    assert done.stdout == "Runs taken up: 0.\n", done.stderr


@isolated
def test_the_retriever_sees_what_the_models_have(store_url):
    site = Site(store_url)
    models = site.models
    execute(store_url, "alter table shop_customer add secret varchar(20)")
    site.sell("kettle")

    def describe(*given, **options):
        with closing(SqlRetriever.from_django(*given, site.store, None, **options)) as retriever:
            text = retriever.describe()
        return text, set(re.findall(r"shop_[a-z_]+", text))

    text, tables = describe("shop")
    assert tables == {"shop_tag", "shop_customer", "shop_customer_tags", "shop_company", "shop_sale"}
    for said in ("full_name", "As on the invoice", "'g' (Gold), 's' (Silver)", "Someone who has bought something."):
        assert said in text
    assert "secret" not in text and "Sale(" not in text
    assert re.search(r"agent_id.*shop_customer", text)
    assert describe(models.Regular)[1] == {"shop_customer"}
    assert describe(["shop.Company", models.Sale])[1] == {"shop_company", "shop_customer", "shop_sale"}
    assert describe("shop", tables=["shop_tag"])[1] == {"shop_tag"}

    retriever = SqlRetriever.from_django([models.Sale, models.Customer], site.store, None)
    assert retriever.query("select note from shop_sale").rows == [("kettle",)]
    for sql in ("select secret from shop_customer", "select * from shop_tag"):
        with pytest.raises(QueryRefused):
            retriever.query(sql)
    for given, cause in [("shpo", "cannot find"), ([], "no models"), (models.Base, "have tables"), (None, "not None")]:
        with pytest.raises(InvalidArgument, match=cause):
            describe(given)
