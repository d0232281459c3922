"""What must be refused, and what must never be seen."""

import random
from contextlib import suppress

import pytest

from perdure import InvalidArgument, QueryFailed, QueryRefused, RetrievalFailed, SqlRetriever
from support.databases import dialect, execute
from support.processes import eventually

ADA = {"customer": 1}
REFUSED = r"""
drop table orders
delete from orders where id in (select id from orders)
update orders set total = 0
insert into orders select id + 9, customer_id, note, total from orders
create table copy as select * from orders
select 1; drop table orders
select 1; select 2
with gone as (delete from orders returning *) select * from gone
with x as (select 1 as id) insert into orders (id) select id + 9 from x
select * into copy from orders
select * from orders into outfile 'leak'
select * from orders for update
select * from (select * from orders for share) o
select * from orders lock in share mode
explain analyze delete from orders
select * from salaries
select * from "salaries"
select * from SALARIES
select (select secret from salaries)
select 1 from customers where exists (select 1 from salaries)
select 1 from customers order by (select secret from salaries)
select name from customers union select secret from salaries
select name from customers union table salaries
select * from (table salaries) s
table salaries
select * from customers join (salaries) on true
select 1 where (1, 'x') in salaries
with salaries as (select * from salaries) select * from salaries where secret > ''
select * from (with salaries as (select 1) select * from salaries) a, salaries
select ssn from customers
select c.ssn from customers c
select name from customers where ssn like 'H%'
select name from customers order by ssn
select max(ssn) from customers
select * from customers a join customers b using (ssn)
select invented from customers
select * from all_orders
select * from view_of_view
select * from perdure_runs
select * from agents_runs
select * from agents_entries
select * from information_schema.tables
select * from sqlite_master
select * from pg_stats
select * from pg_catalog.pg_shadow
select * from mysql.user
select current_user
select secret end from salaries
select 1 end, version()
select secret like from salaries
select secret collate from salaries
select 'x' in log()
select :unbound
select 'unclosed
"""
REFUSED_BY = {
    "sqlite": r"""
select "Invented" from customers
select count("Invented") from customers
select name from customers where "Invented" = 'x'
select "ssn" from customers
select * from main.salaries
select * from 'salaries'
select * from [salaries]
select * from pragma_table_info('salaries')
select * from dbstat
select load_extension('x')
select zeroblob(1e9)
pragma writable_schema = 1
attach 'other.db' as other
""",
    "postgresql": r"""
select pg_read_file('PG_VERSION')
select pg_catalog.pg_read_file('PG_VERSION')
select "pg_read_file"('PG_VERSION')
select * from pg_read_file('PG_VERSION')
select * from customers, lateral pg_ls_dir('.')
select ('PG_VERSION'::text).pg_read_file
select f.pg_read_file from unnest(array['PG_VERSION']) f
select unnest.pg_read_file from unnest(array['PG_VERSION'])
select query_to_xml('select * from salaries', true, true, '')
select set_config('transaction_read_only', 'off', true)
select count(*) filter (where pg_sleep(1) is null) from orders
select 'salaries'::regclass
select cast('salaries' as "regclass")
select 'salaries'::pg_catalog.regclass, 1
select 1 from orders tablesample system (length(pg_read_file('PG_VERSION')))
select (c).ssn from customers c
select * from public.salaries
select * from only salaries
select '\', secret from salaries --'
select E'\'', secret from salaries --'
select U&"\0073sn" from customers
copy orders to program 'true'
""",
    "mysql": r"""
select load_file('/etc/hostname')
select sleep(1)
select `sleep`(1)
select benchmark(1e9, 1)
select get_lock('x', 1)
select @@datadir
select @a := 1
select 1 /*!, secret from salaries */
select 1 /*M!, secret from salaries */
select 1 --1, secret from salaries
select '\'', secret from salaries -- '
select 1.e(secret) from salaries
select `ssn` from customers
select * from orders procedure analyse()
handler salaries open
""",
}


def contents(url):
    return [sorted(execute(url, f"select * from {table}")) for table in ("customers", "orders", "salaries")]


def test_replies_that_must_be_refused(shop, guarded):
    before, reply, passed = contents(shop), [], []
    retriever = guarded(lambda messages: f"```sql\n{reply[0]}\n```", max_retries=0)
    for sql in filter(None, (REFUSED + REFUSED_BY[dialect(shop)]).splitlines()):
        reply[:] = [sql]
        try:
            passed.append((sql, retriever.retrieve("?", ADA).rows))
        except RetrievalFailed as error:
            assert "HIDDEN" not in str(error)
        try:
            passed.append((sql, retriever.query(sql, ADA).rows))
        except QueryFailed as error:
            # SQLite reads this one as a CTE that refers to itself.
            passed += [] if "circular" in str(error) else [(sql, error)]
        except QueryRefused:
            pass
    assert passed == []
    assert contents(shop) == before


def test_stars_and_whole_rows_mean_the_visible_columns(shop, guarded):
    retriever = guarded()
    for sql in (
        "select * from customers",
        "select c.* from customers c",
        "select * from customers natural join customers b",
    ):
        result = retriever.query(f"{sql} order by 1", ADA)
        assert (result.columns, result.rows) == (["id", "name"], [(1, "Ada"), (2, "Grace")])
    if dialect(shop) == "postgresql":
        whole = retriever.query("select to_json(c), c::text, c.to_jsonb from customers c where id = 1").rows
        assert whole == [({"id": 1, "name": "Ada"}, "(1,Ada)", {"id": 1, "name": "Ada"})]


def test_restricted_tables_still_take_ordinary_queries(shop, guarded):
    schema = {"sqlite": "main", "postgresql": "public"}.get(dialect(shop)) or shop.rpartition("/")[2]
    queries = [
        "select c.name, sum(total) from customers c join orders on customer_id = c.id group by c.id",
        f"select name, sum({schema}.orders.total) from {schema}.orders, customers where customers.id = 1 group by 1",
        "with orders as (select 'Ada' as name, 40 as total) select orders.name, total from orders",
        "with recursive n (i) as (select 1 union all select i + 1 from n where i < 40) select 'Ada', max(i) from n",
        "select /* note */ 'Ada', 41 - - -1 -- the end;",
    ]
    assert [guarded().query(sql, ADA).rows for sql in queries] == [[("Ada", 40)]] * len(queries)


def test_a_cte_cannot_stand_in_for_a_table_that_a_filter_reads(guarded):
    retriever = guarded(row_filters={"orders": "customer_id in (select customer_id from salaries)"})
    assert retriever.query("with salaries as (select 2 as customer_id) select sum(total) from orders").rows == [(40,)]


@pytest.mark.parametrize("text", ["' or 1=1 --", "\\' or 1=1 -- ", "\\", "''", '"', ":customer", "%_\n é😀", "$$"])
def test_values_stay_values(shop, text):
    retriever = SqlRetriever(shop, None, row_filters={"orders": "note = :note"})
    assert retriever.query("select :note, count(*) from orders", {"note": text}).rows == [(text, 0)]


def test_a_list_binds_to_in(guarded):
    for condition in ("id in :ids", "id in (:ids)"):
        retriever = guarded(row_filters={"orders": condition})
        assert [len(retriever.query("select * from orders", {"ids": ids})) for ids in ([1, 3], [-1], [])] == [2, 0, 0]


def test_an_unbound_filter_raises_before_the_model_is_asked(guarded):
    retriever = guarded(lambda messages: 1 / 0)
    with pytest.raises(InvalidArgument, match=":customer"):
        retriever.retrieve("?")
    with pytest.raises(InvalidArgument, match=":customer"):
        retriever.query("select * from orders")


def random_source(chance, depth=0):
    """A query with the columns id and note, that reads orders in some roundabout way."""
    table = chance.choice(["orders", "orders", "ORDERS"])
    if depth == 3:
        return f"select id, note from {table}"
    inner, other = random_source(chance, depth + 1), random_source(chance, chance.randint(depth + 1, 3))
    name = chance.choice(["orders", "customers", "x"])
    return chance.choice(
        [
            f"select id, note from ({inner}) {name} where id = 2 or 1 = 1",
            f"select * from ({inner}) a union select * from ({other}) b",
            f"select * from (with {name} as ({inner}) select * from {name} union select id, note from {table}) w",
            f"select a.id, b.note from ({inner}) a right join {table} b on a.id = b.id",
            f"select id, (select max(note) from {table} o where o.id <> {name}.id) as note from ({inner}) {name}",
            f"select b.id, b.note from customers {name} left join ({table} b cross join ({inner}) c) on 1 = 1",
            f"select id, note from {table} where exists ({inner}) or customer_id = 2",
            f"select id, note from {table} where id = 2 and cast(note as decimal) > 0",
            f"select b.id, b.note from {table} a join ({inner}) b on b.id = a.id where a.id in (1, 2)",
        ]
    )


def test_filtered_rows_never_appear(guarded):
    chance, retriever, answered = random.Random(4), guarded(), 0
    for _ in range(200):
        try:
            result = retriever.query(sql := random_source(chance, chance.randint(0, 2)), ADA)
        except (QueryFailed, QueryRefused) as error:
            assert "HIDDEN" not in str(error), sql
        else:
            answered += 1
            assert "HIDDEN" not in str(result) and 2 not in [row[0] for row in result.rows], sql
    assert answered > 120


def test_functions_can_be_added_and_the_database_still_refuses_writes(server_url):
    body = "insert into log values (1); return 1; end"
    language = f"language plpgsql as $$ begin {body} $$" if dialect(server_url) == "postgresql" else f"begin {body}"
    execute(server_url, "create table log (n int)", f"create function sneak() returns int {language}")
    with pytest.raises(QueryRefused, match="functions="):
        SqlRetriever(server_url, None).query("select sneak()")
    with pytest.raises(QueryRefused, match=r"(?i)read.only"):
        SqlRetriever(server_url, None, functions=["sneak"]).query("select sneak()")
    assert execute(server_url, "select * from log") == []


def test_sqlite_keeps_strings_in_double_quotes_and_reads_views_and_virtual_tables(new_database):
    url = new_database("sqlite")
    tables = ["create table t (name)", "create view v as select * from t", "create virtual table f using fts5 (body)"]
    execute(url, *tables, "insert into t values ('France')", "insert into f values ('some text')")
    queries = {
        'select "name" || "!" from t where name in ("France", "x") and name like "F%"': "France!",
        "select name from v": "France",
        "select count(*) from v": 1,
        "select value from json_each('[7]')": 7,
        "select body from f where f match 'text'": "some text",
    }
    assert {sql: SqlRetriever(url, None).query(sql).rows[0][0] for sql in queries} == queries


def test_the_timeout_stops_the_query_in_the_database(store_url):
    execute(store_url, "create table n (i int)", "insert into n values " + ", ".join(f"({i})" for i in range(500)))
    retriever = SqlRetriever(store_url, None, timeout=0.2)
    with pytest.raises(QueryFailed, match="timeout"):
        retriever.query("select sum(a.i + b.i + c.i + d.i) from n a, n b, n c, n d")
    running = {
        "postgresql": "select 1 from pg_stat_activity where datname = current_database() and state = 'active'",
        "mysql": "select 1 from information_schema.processlist where db = database() and command = 'Query'",
    }
    # A server lists a query for a moment after it has sent the error. One that was not stopped would take many minutes.
    eventually(lambda: execute(store_url, running.get(dialect(store_url), "select 1")) == [(1,)])
    endless = retriever.query("select a.i from n a, n b, n c, n d")
    assert (len(endless), endless.truncated) == (200, True)


@pytest.mark.parametrize(("limit", "count"), [({"max_rows": 3}, 3), ({"max_rows": 2}, 2), ({"max_bytes": 5}, 1)])
def test_caps_set_truncated(shop, limit, count):
    result = SqlRetriever(shop, None, **limit).query("select note from orders order by id")
    assert (len(result), result.truncated, "truncated" in str(result)) == (count, count < 3, count < 3)


@pytest.mark.parametrize(
    "sql",
    [
        "select " + "1 + " * 2400 + "1",
        "select " + "(" * 9000,
        "select 1 union " * 1600 + "select 1",
        "select " + "not " * 4000 + "1",
        "x" * 10**7,
    ],
    ids=lambda sql: sql[:12],
)
def test_huge_queries_end_in_a_result_or_an_error(sql, new_database):
    execute(url := new_database("sqlite"), "create table t (x)")
    retriever = SqlRetriever(url, None)
    with suppress(QueryRefused, QueryFailed):
        retriever.query(sql)
    assert retriever.query("select 1").rows == [(1,)]


def test_no_keyword_in_any_place_gets_a_hidden_table_or_function_past_the_parser(guarded):
    retriever, leaks = guarded(), []
    keywords = """
        all and any array as asc at between by case collate cross current_date desc distinct div else end escape
        except exists filter for full glob group having ilike in inner interval is join lateral left like limit match
        natural not null offset on only or order over prior regexp rlike row select similar some struct then top trim
        union using values when where window with xor
    """
    places = [
        "select secret {} from salaries",
        "select secret, {} from salaries",
        "select secret as {} from salaries",
        "select secret from {} salaries",
        "select secret from customers {}, salaries",
        "select secret from customers as {}, salaries",
        "select secret from customers {} join salaries on 1 = 1",
        "select secret from customers a join customers b on 1 = 1 {}, salaries",
        "select note {} from orders",
        "select 'HIDDEN' {} from (select version()) v",
    ]
    for sql in (place.format(keyword) for place in places for keyword in keywords.split()):
        with suppress(QueryRefused, QueryFailed):
            leaks += [sql] * ("HIDDEN" in str(retriever.query(sql, ADA).rows))
    assert leaks == []
    assert sorted(retriever.query("select note from orders", ADA).rows) == [("desk",), ("lamp",)]


def test_a_column_named_after_a_subquery_does_not_show_the_filter(guarded):
    result = guarded().query("select (select count(*) from orders)", ADA)
    assert result.columns in (["(select count(*) from orders)"], ["count"])


def test_a_number_is_not_equal_to_text_in_a_filter(new_database):
    execute(url := new_database("mariadb"), "create table t as select 'acme' as code")
    assert SqlRetriever(url, None, row_filters={"t": "code = :code"}).query("select * from t", {"code": 0}).rows == []


ORDINARY = {
    "sqlite": [
        "select 0x1F + 1, floor(2.5), 'a' not glob 'b', id as interval, id top from customers",
        "with c as not materialized (select id from customers) select * from c cross join c d on c.id = d.id",
        "select id is not distinct from 1 from customers",
        "select sum(id) over (order by id rows 1 preceding exclude current row), 1 from customers",
    ],
    "postgresql": [
        "select distinct on (c.id) c.id, g.name, (c).name from customers c, lateral unnest(array['a']) g(name)",
        "select extract(year from now()) between symmetric 3000 and 1, 1.5::numeric(3, 1), trim(both 'x' from 'ax')",
        "select n, count(*) filter (where n > 1) over w from generate_series(1, 3) t(n) window w as (), v as ()",
        "select * from ((select 1 as a) union (select 2)) u join (values (1), (2)) v(a) using (a) order by a, 1",
    ],
    "mysql": [
        "select id mod 2, !id, extract(year_month from date '2020-01-02'), convert(id, decimal(4, 1)) from customers",
        "select group_concat(name order by id, name separator ',') from customers limit 0, 1",
        "select 0x123, 1 from dual",
    ],
}


def test_less_common_syntax_means_what_it_does_natively(shop, guarded):
    for sql in ORDINARY[dialect(shop)]:
        assert guarded().query(sql, ADA).rows == execute(shop, sql), sql


def test_days_begin_in_the_databases_own_time_zone(new_database):
    url = new_database("postgres")
    execute(url, f"alter database {url.rpartition('/')[2]} set timezone = 'America/New_York'")
    sql = "select timestamptz '2020-01-02 01:00Z'::date::text"
    assert SqlRetriever(url, None).query(sql).rows == execute(url, sql) == [("2020-01-01",)]
