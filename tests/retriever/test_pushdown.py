"""Conditions that reach a filtered table's index change no result, and tell nothing of hidden rows."""

import random
from collections import Counter
from contextlib import closing

import pytest

from perdure import QueryFailed, SqlRetriever
from support.databases import connect, dialect, execute, native_rows

# No database can take the absolute value of this.
OVERFLOWS = -(2**63)

LOOKUPS = [
    "select * from pots where id = 7",
    "select * from pots where 7 = id and abs(size) >= 0",
    "select p.code from pots p where (p.id = :id)",
    "select * from pots where id in (7, 8, -1) or id = 9",
    "select * from pots where id in :ids",
    "select * from pots where id between 7 and 9",
    "select * from pots where id > 6 and id <= 9",
    "select * from pots where code = 'c7'",
    "select * from pots where code is null",
    "select * from pots where made = '2020-01-07'",
    "select * from pots p join lids l on l.id = p.lid where p.id = 7",
    "select * from lids l left join pots p on p.lid = l.id where l.id = 7",
    "select * from pots join lids using (id) where id = 7",
    "select * from pots a, lids l, pots b where a.id = 7 and l.id = a.lid and b.id = l.id",
    "select * from plain left join pots on pots.id = 7",
    "select * from plain join pots on pots.id = plain.id where plain.id = 7",
    "select (select l.code from lids l where l.id = p.lid) from pots p where p.id = 7",
    "select * from lids where id in (select lid from pots where id = 7)",
    "select * from lids where id = (select lid from pots where id = 7)",
    "select 1 from plain where exists (select 1 from pots where id = 7)",
    "select * from (select id as n, upper(code) as c from pots) p where n = 7",
    "with pots as (select * from lids) select * from pots where id = 7",
    "with p (n, c) as (select id, code from pots) select c from p where n = 7",
    "with p as (select lid, count(*) as n from pots group by lid) select n from p where lid = 7",
    "select id from pots where id = 7 union all select id from lids where id = 8",
]


def test_a_lookup_applies_the_filter_only_to_the_rows_that_it_finds(store_url):
    """The filter fails on all but a few rows, so a query succeeds only if it examines no others."""
    rows = [f"({n}, {n}, 'c{n}', '2020-01-0{n}', 1, 1)" for n in (7, 8, 9)] + ["(6, 6, null, null, 1, 1)"]
    rows += [f"({n}, {n}, 'c{n}', '2021-01-01', 1, {OVERFLOWS})" for n in range(10, 900)]
    statements = ["create table plain (id int primary key)", "insert into plain values (7)"]
    for table in ("pots", "lids"):
        statements += [
            f"create table {table} (id int primary key, lid int, code varchar(9), made date, size int, trap bigint)",
            f"insert into {table} values {', '.join(rows)}",
            *(f"create index {table}_{column} on {table} ({column})" for column in ("lid", "code", "made")),
            f"analyze {'table ' * (dialect(store_url) == 'mysql')}{table}",
        ]
    execute(store_url, *statements)
    filters, params = dict.fromkeys(["pots", "lids"], "abs(trap) = 1"), {"id": 7, "ids": [7, 8]}
    with (
        closing(SqlRetriever(store_url, None)) as whole,
        closing(SqlRetriever(store_url, None, row_filters=filters)) as filtered,
    ):
        for sql in LOOKUPS:
            assert Counter(filtered.query(sql, params).rows) == Counter(whole.query(sql, params).rows) != {}, sql
        with pytest.raises(QueryFailed, match=r"overflow|out of range"):
            filtered.query("select * from pots where id + 0 = 7")


def add_tables(url, *, with_hidden_rows):
    """Two tables and a view. The rows of owner 2 are hidden, and `abs(big)` fails on them alone."""
    chance, statements = random.Random(1), ["create table owners (id int primary key, is_shown int)"]
    statements.append("insert into owners values (1, 1), (2, 0)")
    for table in ("a", "b"):
        rows = []
        for key in range(1, 13):
            ref, word = chance.choice(["null", *range(1, 13)]), chance.choice(["null", "'x'", "'X'", "'y'"])
            if key % 3:
                rows.append(f"({key}, {ref}, {word}, {key % 4}, 1)")
            elif with_hidden_rows:
                rows.append(f"({key}, {ref or 1}, 'HIDDEN', {OVERFLOWS}, 2)")
        collation = "collate nocase" * (dialect(url) == "sqlite" and table == "a")
        columns = f"id int primary key, ref int, word varchar(9) {collation}, big bigint, owner int"
        statements += [f"create table {table} ({columns})", f"insert into {table} values {', '.join(rows)}"]
    execute(url, *statements, "create view v as select id, ref, word, abs(big) as big, owner from b")
    return url


class Queries:
    """Makes random queries over relations that all have the columns id, ref, word and big."""

    def __init__(self, seed, dialect):
        self.chance, self.dialect = random.Random(seed), dialect

    def pick(self, *choices):
        return self.chance.choice(choices)

    def relation(self):
        table = self.pick("a", "b", "a", "b", "v", "c")
        return self.pick(
            *[table] * 9,
            f"(select id, ref, word, big from {table} t where {self.condition('t')})",
            f"(select ref as id, id as ref, word, big from {table})",
            f"(select id, ref, word, abs(big) as big from {table})",
            f"(select * from {table} order by id, ref limit 4)",
            f"(select id, ref, word, count(*) over () as big from {table})",
            f"(select max(id) as id, ref, 'x' as word, count(*) as big from {table} group by ref)",
            f"(select id, ref, word, big from {table} union all select ref, id, word, big from b)",
            f"(select t.id, u.id as ref, u.word, t.big from {table} t left join b u on u.id = t.ref)",
        )

    def comparison(self, name):
        column, n = f"{name}.{self.pick('id', 'id', 'ref', 'big')}", self.chance.randint(1, 12)
        return self.pick(
            f"{name}.id = {n}",
            f"{name}.id in ({n}, {n + 1}, 3, 4, null)",
            f"{name}.id between {n - 5} and {n + 3}",
            f"{column} {self.pick('=', '<>', '<', '>=')} {n}",
            f"{n} > {column}",
            f"{column} not in ({n}, 2)",
            f"{column} is {self.pick('', '', 'not ')}null",
            f"{name}.word {self.pick('=', '>')} 'x'",
            f"abs({name}.big) < 9",
        )

    def condition(self, *names):
        first, second, third = (self.comparison(self.pick(*names)) for _ in range(3))
        other, outer = self.pick("a", "b", "c"), self.pick(*names)
        own = {
            "sqlite": f"{first} and {outer}.id is not 2 or {second}",
            "postgresql": f"{outer}.id between symmetric 9 and 2",
            "mysql": f"{first} and {second} {self.pick('xor', '||')} {third}",
        }
        return self.pick(
            first,
            first,
            f"{first} and {second}",
            f"{first} and {second} or {third}",
            f"({first} or {second}) and {third}",
            f"not ({first})",
            f"{outer}.ref {self.pick('in', 'not in')} (select s.id from {other} s where {self.comparison('s')})",
            f"{first} and {self.pick('', 'not')} exists (select 1 from {other} s "
            f"where s.id = {outer}.ref and {second})",
            f"exists (select 1 from {other} {outer} where {first})",
            own[self.dialect],
        )

    def query(self):
        names, source = ["x"], f"{self.relation()} x"
        for name in "yz"[: self.pick(0, 1, 1, 2)]:
            kind = self.pick("", "", "left", "left", "right", "left" if self.dialect == "mysql" else "full")
            left, right = self.pick(("ref", "id"), ("id", "ref"), ("id", "id"), ("word", "word"))
            on = f"on {self.pick(*names)}.{left} = {name}.{right}"
            names.append(name)
            more = [f"{on} and {self.comparison(self.pick(*names))}"] * 2 + ["using (id)"] * (name == "y")
            source += f" {kind} join {self.relation()} {name} {self.pick(on, on, *more)}"
        columns = ", ".join(f"{name}.id, {name}.word, {name}.big" for name in names)
        columns += self.pick("", ", (select count(*) from b s where s.id = x.ref)")
        cte = f"with c as (select id, ref, word, big from {self.pick('a', 'b')})"
        return f"{cte} select {columns} from {source} where {self.condition(*names)}"


def test_random_queries_end_as_they_would_if_the_hidden_rows_did_not_exist(store_url, new_database):
    kind = {"postgresql": "postgres", "mysql": "mariadb"}.get(dialect(store_url), "sqlite")
    without = add_tables(new_database(kind), with_hidden_rows=False)
    # A planner would rather try any other condition before this costly one.
    filters = dict.fromkeys("abv", "(select is_shown from owners where owners.id = owner) = 1")
    queries, with_rows = Queries(4, dialect(store_url)), 0
    with (
        closing(
            SqlRetriever(add_tables(store_url, with_hidden_rows=True), None, row_filters=filters, max_rows=9999)
        ) as guarded,
        closing(connect(without, autocommit=True)) as connection,
    ):
        for _ in range(120):
            if (expected := native_rows(connection, sql := queries.query())) is not None:
                try:
                    assert Counter(guarded.query(sql).rows) == Counter(expected), sql
                except QueryFailed as error:
                    pytest.fail(f"{sql}: {error}")
                with_rows += bool(expected)
    assert with_rows > 45


def test_a_hidden_row_does_not_decide_which_joined_rows_are_tried(store_url):
    """The condition fails on the visible lid, so it must not be tried because a hidden pot refers to that lid."""
    execute(
        store_url,
        "create table pots (id int primary key, lid int, owner int)",
        "create table lids (id int primary key, big bigint)",
        "insert into pots values (1, 1, 2), (2, 2, 1)",
        f"insert into lids values (1, {OVERFLOWS}), (2, 1)",
    )
    retriever = SqlRetriever(store_url, None, row_filters={"pots": "owner = 1", "lids": "1 = 1"})
    sql = "select l.id from lids l {} pots p on l.id = p.lid where p.id = :pot and abs(l.big) = 1"
    sql = sql.format({"sqlite": "cross join", "mysql": "straight_join"}.get(dialect(store_url), "join"))
    assert [retriever.query(sql, {"pot": pot}).rows for pot in (1, 2, 3)] == [[], [(2,)], []]


def test_a_views_expression_is_not_computed_for_hidden_rows(store_url):
    add_tables(store_url, with_hidden_rows=True)
    filters = {"v": "(select is_shown from owners where owners.id = owner) = 1"}
    assert SqlRetriever(store_url, None, row_filters=filters).query(
        "select id from v where big = 3 order by 1"
    ).rows == [(7,), (11,)]


def test_a_join_keeps_the_collation_of_its_left_column(new_database):
    execute(
        url := new_database("sqlite"),
        "create table a (id integer primary key, word text collate nocase)",
        "create table b (word text)",
        "insert into a values (1, 'x')",
        "insert into b values ('X')",
    )
    retriever = SqlRetriever(url, None, row_filters={"b": "1 = 1"})
    assert retriever.query("select b.word from a join b on a.word = b.word where a.id = 1").rows == [("X",)]


@pytest.mark.parametrize("kind", ["sqlite", "mariadb", "mysql"])
def test_a_generated_column_that_fails_does_not_give_a_hidden_row_away(kind, new_database):
    execute(
        url := new_database(kind),
        "create table t (id int primary key, big bigint, owner int)",
        f"insert into t values (1, -5, 1), (2, {OVERFLOWS}, 2)",
        "alter table t add column size bigint as (abs(big)) virtual",
    )
    retriever = SqlRetriever(url, None, row_filters={"t": "(select owner) = 1"})

    def outcome(condition):
        try:
            return retriever.query(f"select size from t where {condition}").rows
        except QueryFailed as error:
            return str(error)

    assert outcome("id = 2") == outcome("id = 3") == outcome("size = 4")
