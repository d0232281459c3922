"""What the model is shown."""

import enum

import pytest
import sqlalchemy as sa
from sqlalchemy import orm

from perdure import InvalidArgument, QueryRefused, SqlRetriever, StoreError
from support.databases import dialect, execute
from support.selection import tables_in


def test_keys_and_relationships_are_shown_and_nothing_hidden(guarded):
    schema = guarded(samples=3).describe(params={"customer": 1})
    assert tables_in(schema) == {"customers", "orders"} and "VIEW" not in schema
    assert all(
        part in schema for part in ("PRIMARY KEY", "NOT NULL", "REFERENCES customers(id)", "'Ada', 'Grace'", "'lamp'")
    )
    assert not any(word in schema for word in ("HIDDEN", "ssn", "salaries", "runs"))


def test_samples_are_opt_in_and_never_shared_between_askers(guarded):
    assert "Ada" not in guarded().describe()
    retriever = guarded(samples=3)
    assert "HIDDEN order" in retriever.describe(params={"customer": 2})
    assert "HIDDEN" not in retriever.describe(params={"customer": 1}) + retriever.describe()


def test_an_allow_list_holds_when_the_table_gains_a_column(shop):
    retriever = SqlRetriever(shop, None, tables={"salaries": ["customer_id", "secret"], "all_orders": None})
    assert "REFERENCES" not in retriever.describe() and "CREATE VIEW all_orders" in retriever.describe()
    execute(shop, "alter table salaries add column later int")
    assert retriever.query("select * from salaries").columns == ["customer_id", "secret"]


def test_new_tables_and_columns_are_found(shop, call):
    retriever = SqlRetriever(shop, None)
    assert "later" not in call(retriever.describe)
    with pytest.raises(QueryRefused, match="no such table"):
        retriever.query("select * from later")
    execute(shop, "create table later (n int)")
    result = retriever.query("select n, n from later")
    assert (result.columns, result.rows) == (["n", "n"], [])
    execute(shop, "alter table later rename column n to renamed")
    assert "renamed" in call(retriever.describe)


def test_a_renamed_column_stays_hidden_and_refresh_says_why(shop, guarded, call):
    retriever = guarded()
    retriever.describe()
    execute(shop, "alter table customers rename column ssn to tax_id")
    assert "tax_id" not in retriever.describe()
    with pytest.raises(QueryRefused, match="no longer fits"):
        retriever.query("select tax_id from customers")
    call(retriever.refresh)
    with pytest.raises(InvalidArgument, match=r"customers\.ssn"):
        retriever.describe()


@pytest.mark.parametrize(
    "rule",
    [
        {"exclude": ["customers.sn"]},
        {"tables": ["ordrs"]},
        {"tables": {"orders": ["totl"]}},
        {"row_filters": {"ordrs": "1 = 1"}},
        {"row_filters": {"orders": "tenant = :tenant"}},
        {"row_filters": {"orders": "1 = 1) or (1"}},
        {"row_filters": {"orders": "id = 1"}, "tables": ["orders", "view_of_view"]},
    ],
    ids=str,
)
def test_a_rule_that_would_not_hold_is_an_error(shop, rule):
    with pytest.raises(InvalidArgument):
        SqlRetriever(shop, None, **rule).describe()


@pytest.mark.parametrize("name", ["teas.csv", "Teas.XLSX", "teas.jsonl.gz"])
def test_a_data_file_is_to_be_read_into_a_frame(name):
    with pytest.raises(InvalidArgument, match="read it into a frame"):
        SqlRetriever(name, None)


def test_a_missing_file_is_not_created(tmp_path):
    with pytest.raises(StoreError):
        SqlRetriever(tmp_path / "typo.db", None).describe()
    assert not list(tmp_path.iterdir())


def test_schemas_comments_and_enums(server_url, new_database):
    if dialect(server_url) == "mysql":
        other = new_database("mariadb").rpartition("/")[2]
        execute(
            server_url, f"create table {other}.`Order` (state enum('new', 'paid') comment 'so far') comment 'Sales'"
        )
    else:
        other = "sales"
        table = [
            "create schema sales",
            "create type state as enum ('new', 'paid')",
            'create table sales."Order" (state state)',
        ]
        comments = [
            "comment on table sales.\"Order\" is 'Sales'",
            "comment on column sales.\"Order\".state is 'so far'",
        ]
        execute(server_url, *table, *comments)
    retriever = SqlRetriever(server_url, None, schemas=[other])
    schema = retriever.describe()
    assert all(part in schema for part in ("-- Sales", "so far", "'paid'"))
    assert retriever.query(f"select * from {schema.split()[2]}").columns == ["state"]


def test_partitions_and_functions_under_views_are_no_way_round_a_filter(new_database):
    url = new_database("postgres")
    execute(url, "create table t (n int) partition by list (n)", "create table t1 partition of t for values in (1)")
    function = "create function f() returns setof t language sql as 'select * from t'"
    execute(url, function, "create view over_part as select * from t1", "create view over_call as select * from f()")
    assert SqlRetriever(url, None).describe().count("CREATE") == 3
    assert SqlRetriever(url, None, row_filters={"t": "n = 2"}).describe().count("CREATE") == 1


def test_an_entity_model_decides_what_is_visible(shop):
    class Base(orm.DeclarativeBase):
        pass

    class Customer(Base):
        """Someone who has
        bought from us."""

        __tablename__ = "customers"
        id = orm.mapped_column(sa.Integer, primary_key=True)
        full_name = orm.mapped_column("name", sa.String, comment="As on the invoice")

    class Order(Base):
        __tablename__ = "orders"
        id = orm.mapped_column(sa.Integer, primary_key=True)
        note = orm.mapped_column(sa.Enum(enum.Enum("Kind", "lamp desk")))
        total = orm.mapped_column(sa.Integer)
        lucky = orm.relationship(Customer, primaryjoin=lambda: orm.foreign(Order.total) == Customer.id)

    sa.Table("not_migrated_yet", Base.metadata, sa.Column("id", sa.Integer))
    retriever = SqlRetriever.from_sqlalchemy(Base, shop, None, exclude=["orders.id"])
    schema = retriever.describe()
    assert tables_in(schema) == {"customers", "orders"}
    assert all(
        part in schema for part in ("who has bought", "As on the invoice", "'lamp', 'desk'", "REFERENCES customers(id)")
    )
    assert retriever.query("select * from customers, orders").columns == ["id", "name", "note", "total"]
