"""attrs classes, namespaces and database rows."""

import contextlib
import sqlite3
import sys
import threading
import types
from collections import deque
from functools import cached_property
from ipaddress import ip_interface, ip_network

import attr
import attrs
import pytest
import sqlalchemy as sa
from sqlalchemy import orm

from perdure import MemoryStore, Workflow, agent, for_each, human
from perdure._answers import to_plain
from perdure._cli.json_form import json_form
from perdure._values import SchemaMismatch, decode, encode
from perdure.ui._showing import shown
from values.support import refusal, resume_elsewhere, round_trip

ORDERS = sa.Table("orders", sa.MetaData(), sa.Column("id", sa.Integer), sa.Column("Total", sa.Numeric(5, 2)))


@attrs.frozen(cache_hash=True)
class Quote:
    cents: int = attrs.field(converter=lambda euros: euros * 100, validator=attrs.validators.gt(0))
    _source: str = "list"

    @cached_property
    def lock(self):
        return threading.Lock()


@attr.s
class Basket:
    quotes = attr.ib(factory=list)
    unset = attr.ib(init=False, eq=False, repr=False)

    def __attrs_post_init__(self):
        self.quotes.append("added")
        self.count = len(self.quotes)


class Label(str):
    pass


def alchemy_rows(query):
    engine = sa.create_engine("sqlite://")
    with orm.Session(engine) as session:
        ORDERS.create(session.connection())
        session.execute(ORDERS.insert().values(id=1, Total=2.5))
        rows = session.execute(query).all()
    engine.dispose()
    return rows


def sqlite_rows(query):
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        return connection.execute(query).fetchall()


def test_an_attrs_class_comes_back_without_running_its_code():
    quote = Quote(2, "offer")
    assert quote.lock and hash(quote)
    assert round_trip({quote}) == {quote}
    assert (round_trip(quote).cents, round_trip(quote)._source) == (200, "offer")
    assert round_trip(quote).lock
    assert vars(round_trip(Basket([quote]))) == {"quotes": [quote, "added"], "count": 2}


def test_an_attrs_class_may_gain_a_default(monkeypatch):
    module = types.ModuleType("shop")
    monkeypatch.setitem(sys.modules, "shop", module)

    def define(**fields):
        module.Item = attrs.make_class("Item", fields, slots=True)
        module.Item.__module__ = "shop"
        return module.Item

    blob = encode(define(a=attrs.field())(1), "item")
    item = define(
        a=attrs.field(),
        b=attrs.field(default="2", converter=int),
        c=attrs.field(default=attrs.Factory(lambda self: self.a + self.b, takes_self=True)),
        d=attrs.field(factory=list, converter=attrs.Converter(lambda d, self: [*d, self.c], takes_self=True)),
    )
    assert decode(blob, strict=True) == item(1)
    define(a=attrs.field(), b=attrs.field())
    with pytest.raises(SchemaMismatch, match="'b' has no default"):
        decode(blob, strict=True)


def test_sqlalchemy_rows_keep_their_columns():
    [row] = alchemy_rows(sa.select(ORDERS, sa.func.count(), ORDERS.c.id.label("index")))
    restored = round_trip(row)
    assert (restored, restored._asdict(), restored.Total, restored.index) == (row, row._asdict(), row.Total, 1)
    assert round_trip(row._mapping) == row._mapping
    assert round_trip(row._asdict()) == row._asdict()


def test_a_name_that_two_columns_share_means_what_it_meant():
    [row] = alchemy_rows(sa.text("SELECT 1 AS id, 2 AS id"))
    assert round_trip(row).id == row.id
    [row] = alchemy_rows(sa.select(*(sa.literal(n).label(name) for n, name in enumerate(("id", "id", "other"), 1))))
    restored = round_trip(row)
    assert (tuple(restored), restored._fields, restored.other) == ((1, 2, 3), row._fields, 3)
    for each in (row, restored):
        with pytest.raises(sa.exc.InvalidRequestError, match=r"(?i)ambiguous"):
            each._mapping["id"]


def test_the_name_of_a_column_keeps_its_quoting():
    for name in (
        ORDERS.c.Total.name,
        sa.quoted_name("Mixed", True),
        sa.schema.conv("ix"),
        sa.func.now().label(None).name,
    ):
        assert name.lower()  # SQLAlchemy then keeps a function in a slot.
        assert (round_trip(name), round_trip(name).quote, round_trip(name).lower()) == (name, name.quote, name.lower())


def test_sqlite_rows_keep_their_columns():
    [row] = sqlite_rows("""SELECT 1 AS Id, 2 AS Id, x'00' AS "a"" [b]; --", NULL AS "", 1 + 1""")
    restored = round_trip(row)
    assert (restored, restored.keys(), restored["ID"]) == (row, row.keys(), 1)


def test_an_attribute_set_on_a_network_is_refused():
    network = ip_network("192.0.2.0/24")
    assert network.broadcast_address
    assert round_trip(network) == network
    network.site = "Oslo"
    assert "'site'" in refusal(network)


def test_a_run_resumes_with_them(tmp_path):
    source = """
    import attrs

    @attrs.define
    class Quote:
        price: int

    def make():
        import ipaddress, sqlite3, types, sqlalchemy

        connection = sqlite3.connect(":memory:")
        connection.row_factory = sqlite3.Row
        row = sqlalchemy.create_engine("sqlite://").connect().exec_driver_sql("SELECT 1 AS id").one()
        return types.SimpleNamespace(
            quote=Quote(1),
            rows=[row, row._mapping, connection.execute("SELECT 1 AS id").fetchone()],
            hosts={sqlalchemy.quoted_name("a", None): ipaddress.ip_address("::1")},
        )

    def check(value):
        assert (value.rows[0].id, value.rows[1]["id"], value.rows[2]["id"]) == (1, 1, 1)
        assert value == make()
    """
    resume_elsewhere(tmp_path, source)


def samples():
    twice = "SELECT 1 AS id, 2 AS id, 3 AS id_2"
    [row] = alchemy_rows(sa.select(ORDERS))
    return [
        (Quote(1), {"cents": 100, "source": "list"}),
        (types.SimpleNamespace(at=ip_interface("192.0.2.1/24"), seen=deque([1])), {"at": "192.0.2.1/24", "seen": [1]}),
        (row, {"id": 1, "Total": "2.50"}),
        (row._mapping, {"id": 1, "Total": "2.50"}),
        (alchemy_rows(sa.text(twice))[0], {"id": 1, "id_3": 2, "id_2": 3}),
        (sqlite_rows(twice)[0], {"id": 1, "id_3": 2, "id_2": 3}),
        ({Label("a"): Label("b")}, {"a": "b"}),
    ]


def test_they_become_json():
    for value, expected in samples():
        assert encode(to_plain(value), "plain") == encode(expected, "plain")


def test_the_command_line_and_the_inbox_show_their_fields():
    for value, expected in samples():
        assert json_form(value) == expected
        assert all(f"{name}:" in shown("value", value).text for name in expected)


def test_they_are_items_and_answers():
    values = [value for value, _ in samples()]
    store = MemoryStore()
    flow = Workflow(
        "w",
        for_each("values", agent(lambda item: item, name="same"), output_key="same"),
        for_each("row", agent(lambda item: item, name="cell"), output_key="cells"),
        human("ok", prompt="?", answer_type=dict[str, int]),
        store=store,
    )
    [row] = sqlite_rows("SELECT 1 AS a, 2 AS b")
    flow.run({"values": values, "row": row}, run_id="r").pending[0].complete(row)
    run = flow.resume("r")
    assert (run.scope["same"], run.scope["cells"], run.output) == (values, [1, 2], {"a": 1, "b": 2})
