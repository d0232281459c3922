"""The recipe of docs/alembic.md, with Alembic's own templates and commands."""

import io
import re
import sys
import types
from pathlib import Path

import pytest
import sqlalchemy
from alembic import command
from alembic.config import Config

from perdure import SqlStore, StoreError, Workflow
from support.databases import alchemy_url, execute

PAGE = (Path(__file__).parents[2] / "docs/alembic.md").read_text()
REVISION, FILTER = re.findall(r"^```py\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)[:2]


class Project:
    """An Alembic project whose application has one table, and a store that may not create its own."""

    def __init__(self, folder, monkeypatch, url, *, is_async=False, **options):
        self.url, self.folder = url, folder / "migrations"
        self.store = SqlStore(url, create_tables=False, **options)
        app = types.ModuleType("app")
        app.store, app.metadata = self.store, sqlalchemy.MetaData()
        self.metadata = app.metadata
        monkeypatch.setitem(sys.modules, "app", app)
        command.init(Config(folder / "alembic.ini"), str(self.folder), "async" if is_async else "generic")
        # Without the file, env.py leaves this process's logging alone.
        self.config = Config()
        self.config.set_main_option("script_location", str(self.folder))
        address = url.replace(":", "+asyncpg:", 1) if is_async else alchemy_url(url)
        self.config.set_main_option("sqlalchemy.url", address)
        env = (self.folder / "env.py").read_text()
        env = env.replace("target_metadata = None", f"from app import metadata as target_metadata\n{FILTER}")
        schemas = ", include_schemas=True" * ("schema" in options)
        added = f"target_metadata=target_metadata, include_name=include_name{schemas}"
        (self.folder / "env.py").write_text(env.replace("target_metadata=target_metadata", added))

    def add_revision(self, code=REVISION):
        path = Path(command.revision(self.config).path)
        path.write_text(f"{path.read_text()}\n{code}")

    def autogenerate(self):
        return Path(command.revision(self.config, autogenerate=True).path).read_text()

    def tables(self):
        engine = sqlalchemy.create_engine(alchemy_url(self.url), poolclass=sqlalchemy.NullPool)
        return set(sqlalchemy.inspect(engine).get_table_names()) - {"alembic_version"}


@pytest.mark.parametrize(
    ("kind", "is_async"), [("sqlite", False), ("postgres", False), ("postgres", True), ("mariadb", False)]
)
def test_a_revision_makes_the_tables_and_autogenerate_leaves_them(tmp_path, monkeypatch, new_database, kind, is_async):
    project = Project(tmp_path, monkeypatch, new_database(kind), is_async=is_async, table_prefix="app_")
    with project.store as store:
        workflow = Workflow("w", lambda: "done", store=store)
        with pytest.raises(StoreError, match="lacks Perdure's tables"):
            workflow.run()
        project.add_revision()
        command.upgrade(project.config, "head")
        assert project.tables() == set(store.table_names())
        workflow.start(run_id="r", priority=1)

        # The application's tables are still compared, even if they have the store's prefix.
        execute(project.url, "create table app_gone (id integer)")
        sqlalchemy.Table("app_orders", project.metadata, sqlalchemy.Column("id", sqlalchemy.Integer, primary_key=True))
        assert set(re.findall(r"app_\w+", project.autogenerate())) == {"app_gone", "app_orders"}
        command.upgrade(project.config, "head")
        command.check(project.config)
        assert workflow.resume("r").output == "done"
    command.downgrade(project.config, "-1")
    execute(project.url, "drop table app_gone")
    assert project.tables() == set(store.table_names())


def test_the_same_revision_upgrades_an_earlier_releases_tables(tmp_path, monkeypatch, store_url):
    project = Project(tmp_path, monkeypatch, store_url)
    with project.store as store:
        first_version = next(n for n, sql in enumerate(store.schema_statements(), 1) if sql.startswith("INSERT"))
        project.add_revision(REVISION.replace("schema_statements()", f"schema_statements()[:{first_version}]"))
        command.upgrade(project.config, "head")
        assert project.tables() < set(store.table_names())
        Workflow("w", lambda: "old", store=store).run(run_id="r")
    project.add_revision()
    command.upgrade(project.config, "head")
    command.check(project.config)
    with SqlStore(store_url, create_tables=False) as store:
        Workflow("w", store=store).start(priority=1)
        assert store.get("r").output == "old"


def test_a_schema_of_its_own_and_a_script_to_apply_by_hand(tmp_path, monkeypatch, new_database):
    project = Project(tmp_path, monkeypatch, new_database("postgres"), schema="flows")
    project.add_revision()
    project.config.output_buffer = script = io.StringIO()
    command.upgrade(project.config, "head", sql=True)
    execute(project.url, script.getvalue())
    command.check(project.config)
    with project.store as store:
        assert Workflow("w", lambda: "done", store=store).run().output == "done"
        assert ";\n".join([*store.schema_statements(), ""]) == store.schema_sql()
