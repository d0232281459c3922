"""Everyday queries that the guard must accept, with the rules holding through them."""

from contextlib import closing

import pytest

from perdure import QueryFailed, QueryRefused, SqlRetriever
from support.databases import dialect, execute

ADA = {"customer": 1}


def answers(retriever, queries, params=None):
    with closing(retriever):
        return {sql: retriever.query(sql, params).rows for sql in queries}


def test_table_is_short_for_select_star(guarded):
    orders = [(1, 1, "lamp", 10), (3, 1, "desk", 30)]
    queries = {
        "table customers order by id limit 1": [(1, "Ada")],
        "TABLE orders union table orders order by 1": orders,
        "with o as (table orders) table o order by 1;": orders,
        "select count(*) from (table orders) o": [(2,)],
    }
    assert answers(guarded(), queries, ADA) == queries


def test_only_and_tablesample(new_database):
    execute(
        url := new_database("postgres"),
        "create table pots (id int primary key, owner int, cost int)",
        "create table jars () inherits (pots)",
        "insert into pots select n, n % 2, 9 from generate_series(1, 100) n",
        "insert into jars values (201, 1, 9), (202, 0, 9)",
    )
    sources = [
        "only pots",
        "only (public.pots) p",
        "pots * as p",
        "(table only pots) p",
        "pots tablesample system (100)",
        "pots p tablesample bernoulli (0)",
        "only pots tablesample bernoulli (30.5) repeatable (7) join (select 1) one on true",
    ]
    narrowed = {"tables": {"pots": ["id", "owner"]}}
    for rules, owners in [({}, "0, 1"), (narrowed, "0, 1"), (narrowed | {"row_filters": {"pots": "owner = 1"}}, "1")]:
        native = "select id from {} where owner in ({}) order by id"
        queries = {f"select id from {it} order by id": execute(url, native.format(it, owners)) for it in sources}
        retriever = SqlRetriever(url, None, **rules)
        assert answers(retriever, queries) == queries
    for sql, reason in [
        ("select cost from only pots tablesample system (100)", "cost"),
        ("select id from only jars", "no such table"),
        ("select id from pots tablesample system ((select max(cost) from pots))", "plain number"),
        ("select id from pots tablesample system (length(version()))", "plain number"),
    ]:
        with pytest.raises(QueryRefused, match=reason):
            retriever.query(sql)


def test_grouping_by_a_restricted_tables_key(new_database):
    execute(
        url := new_database("postgres"),
        "create table pots (id int primary key, name text, interval int, doc json, cost int)",
        "create table lids (pot int, n int, name text, cost int, primary key (pot, n))",
        """insert into pots values (1, 'a', 2, '{"k": 1}', 9), (2, 'a', 3, '{"k": 2}', 9)""",
        "insert into lids values (1, 1, 'x', 9), (1, 2, 'y', 9)",
    )
    queries = [
        "select id as pot, name from pots group by pot",
        "select name, (id) as pot, interval from pots group by 2",
        "select id, name from pots group by (id)",
        "select n, m from pots p (n, m) group by n",
        "select l.pot, l.n, l.name from lids l group by (n, pot)",
        "select p.name, count(l.n) from pots p left join lids l on l.pot = p.id group by p.id having interval > 0",
        "select id, doc, p.doc ->> 'k', json_agg(doc) from pots p where doc is not null group by id",
        "select id, name from pots group by id, rollup (name)",
        "select id, name from pots group by 1, rollup (2)",
        "select id, name as n from pots group by id, grouping sets ((n), ())",
        "select id, doc ->> 'k', count(*) from pots group by 1, 2",
        "select id, doc ->> 'k' as k, doc from pots group by id, k",
        "select distinct doc ->> 'k', id from pots group by id, doc ->> 'k'",
        "select (select name from pots where id = l.pot group by id) from lids l",
        "select interval * interval '1 day', cast('2' as interval day), '1 day'::interval, interval from pots",
    ]
    expected = {f"{sql} order by 1, 1": execute(url, f"{sql} order by 1, 1") for sql in queries}
    expected["select * from lids group by 1, 2 order by 2"] = [(1, 1, "x"), (1, 2, "y")]
    for filters in ({}, {"pots": "cost = 9", "lids": "cost = 9"}):
        retriever = SqlRetriever(url, None, exclude=["pots.cost", "lids.cost"], row_filters=filters)
        found = answers(retriever, expected)
        assert {sql: sorted(map(str, rows)) for sql, rows in found.items()} == {
            sql: sorted(map(str, rows)) for sql, rows in expected.items()
        }
    with pytest.raises(QueryFailed, match="GROUP BY"):
        retriever.query("select name from lids group by pot")


POSTS = "(1, 'green teapot', 'alpha', 1), (2, 'green HIDDEN', 'alpha', 2), (3, 'brown kettle', 'omega', 1)"
OWN_POSTS = {"exclude": ["posts.secret"], "row_filters": {"posts": "owner = 1"}}


def assert_refused(retriever, queries):
    for sql, reason in queries.items():
        with pytest.raises(QueryRefused, match=reason):
            retriever.query(sql)


def test_full_text_search_in_sqlite(new_database):
    execute(
        url := new_database("sqlite"),
        "create virtual table posts using fts5 (id unindexed, body, secret, owner unindexed)",
        f"insert into posts values {POSTS}",
        "create table notes (id integer primary key, body, secret, owner)",
        f"insert into notes values {POSTS}",
        "create virtual table words using fts5 (body, content='notes', content_rowid='id')",
        "insert into words (words) values ('rebuild')",
        "create virtual table old using fts4 (id, body, secret, owner)",
        f"insert into old values {POSTS}",
    )
    whole = [
        "select id, bm25(posts), highlight(posts, 1, '[', ']') from posts where posts match 'green' order by rank, id",
        "select id from posts('kettle')",
        "select rowid, snippet(words, 0, '[', ']', '', 4) from words where words match 'tea*'",
        "select id, offsets(old) from old where old match 'kettle'",
    ]
    assert answers(SqlRetriever(url, None), whole) == {sql: execute(url, sql) for sql in whole}

    filters = {"posts": "owner = 1", "notes": "owner = 1", "words": "rowid in (select id from notes where owner = 1)"}
    filtered = SqlRetriever(url, None, exclude=["posts.owner"], row_filters=filters)
    queries = {
        "select * from posts where posts match 'green'": [(1, "green teapot", "alpha")],
        "select p.id from posts p where id > 0 and (p.posts match :text)": [(3,)],
        "select n.id from words join notes n on n.id = words.rowid where words match 'green'": [(1,)],
        "select id from notes where id in (select rowid from words where body match 'green OR brown')": [(1,), (3,)],
    }
    assert answers(filtered, queries, {"text": "omega"}) == queries
    refused = {
        "select id from posts where posts match 'green' order by rank": "scores",
        "select bm25(posts) from posts where posts match 'green'": "scores",
        "select id from posts where body match 'green' or id = 3": "by AND",
        "select id from posts('green')": "MATCH",
    }
    assert_refused(filtered, refused)

    narrowed = SqlRetriever(url, None, exclude=["posts.secret", "old.secret"])
    queries = {
        "select id from posts where body match 'kettle'": [(3,)],
        "select id from posts where body match 'secret: omega'": [],
    }
    assert answers(narrowed, queries) == queries
    refused = {
        "select id from posts where posts match 'omega'": "hidden columns",
        "select id from old where body match 'secret:omega'": "hidden columns",
        "select id from posts where secret match 'omega'": "no such column",
        "select id from posts where posts = 'omega'": "restricted",
    }
    assert_refused(narrowed, refused)
    execute(url, "create virtual table copied using fts4 (content='notes')")
    undeclared = SqlRetriever(url, None, tables={"copied": ["body"]})
    assert_refused(undeclared, {"select body from copied where copied match 'secret:omega'": "hidden columns"})


def test_full_text_search_in_mysql(new_database):
    columns = "id int primary key, body text, secret text, owner int, fulltext (body), fulltext (secret)"
    execute(url := new_database("mariadb"), f"create table posts ({columns})", f"insert into posts values {POSTS}")
    scored = "select id, match (body) against ('green') as score from posts where match (body) against ('green')"
    for rules in ({}, {"exclude": ["posts.secret"]}):
        assert SqlRetriever(url, None, **rules).query(scored).rows == execute(url, scored)

    filtered = SqlRetriever(url, None, **OWN_POSTS)
    queries = {
        "select * from posts where match (body) against ('green')": [(1, "green teapot", 1)],
        "select id from posts p where id > 0 and match (p.body) against (:text in boolean mode)": [(1,)],
        # The hidden row makes green the commoner word, which would put the brown kettle first.
        "select id from posts where match (body) against ('green brown' in natural language mode)": [(1,), (3,)],
    }
    assert answers(filtered, queries, {"text": "+green -kettle"}) == queries
    refused = {
        scored: "scores",
        "select id from posts where match (body) against ('green') > 0.01": "scores",
        "select id from posts where match (body) against ('green' with query expansion)": "hidden rows",
        "select id from posts where match (secret) against ('omega')": "secret",
        "select id from posts where match (body, secret) against ('omega' in boolean mode)": "lacks",
    }
    assert_refused(filtered, refused)


def test_full_text_search_in_postgres(new_database):
    table = "create table posts (id int primary key, body text, secret text, owner int)"
    execute(url := new_database("postgres"), table, f"insert into posts values {POSTS}")
    queries = {
        "select id from posts where to_tsvector('english', body) @@ websearch_to_tsquery('green')": [(1,)],
        "select id from posts, to_tsquery('kettle') q where body @@ q order by ts_rank(strip(body::tsvector), q)": [
            (3,)
        ],
        "select id from posts where body @@ (!! 'green'::tsquery && ('brown'::tsquery <-> 'kettl'))": [(3,)],
    }
    retriever = SqlRetriever(url, None, **OWN_POSTS)
    assert answers(retriever, queries) == queries
    refused = {"select id from posts where secret @@ 'omega'": "secret", "select ts_stat('select 1')": "not allowed"}
    assert_refused(retriever, refused)


def test_pure_functions_of_extensions(new_database):
    names = "pg_trgm unaccent citext hstore ltree cube earthdistance pgcrypto"
    execute(
        url := new_database("postgres"),
        *(f"create extension {name}" for name in names.split()),
        "create operator <+> (leftarg = cube, rightarg = cube, function = distance_taxicab)",
        "create schema more",
        "create extension fuzzystrmatch schema more",
        "create function digest(int) returns text language sql as $$ select 'HIDDEN' $$",
        "create function st_area(int) returns text language sql as $$ select 'HIDDEN' $$",
        "create function levenshtein(text, text) returns text language sql as $$ select 'HIDDEN' $$",
        "create function more.similarity(int) returns text language sql as $$ select 'HIDDEN' $$",
    )
    queries = [
        "select similarity('word', 'ward'), 'word' % 'words', 'a' <-> 'b', 'word' <% 'a word', 'a' <<-> 'b'",
        "select public.unaccent('é'), more.levenshtein('a', 'b'), 'A'::citext = 'a', hmac('a', 'k', 'md5')",
        "select akeys('a=>1'::hstore), hstore('a', '1') -> 'a', 'a=>1'::hstore ? 'a', exist('a=>1', 'a')",
        "select * from each('a=>1'::hstore)",
        "select nlevel('a.b'), subpath('a.b', 1)::text, 'a.b'::ltree <@ 'a', 'a.b'::ltree ~ 'a.*', index('a.b', 'b')",
        "select earth_distance(ll_to_earth(0, 0), ll_to_earth(1, 1)), point(0, 0) <@> point(1, 1), cube_dim(cube(1))",
        "select cube(1) <=> cube(3), cube(1) <#> cube(3), cube(1) <+> cube(3)",
    ]
    retriever = SqlRetriever(url, None)
    assert answers(retriever, queries) == {sql: execute(url, sql) for sql in queries}
    calls = ["digest(1)", "st_area(1)", "levenshtein('a', 'b')", "more.similarity(1)", "(1).digest", "set_limit(0)"]
    assert_refused(retriever, {f"select {call}": "not allowed" for call in calls})


def test_keywords_of_other_databases_need_no_quotes(store_url):
    names = ["exclude", "cube", "rollup", "interval" if dialect(store_url) != "mysql" else "any"]
    execute(
        store_url, f"create table t ({', '.join(f'{it} int' for it in names)})", "insert into t values (1, 1, 1, 1)"
    )
    queries = {f"select {it}, 1 from t where 1 = {it} group by {it} order by {it}": [(1, 1)] for it in names}
    assert answers(SqlRetriever(store_url, None), queries) == queries


ODD_NAMES = [
    *["select", "from", "table", "into", "only", "interval", "index", "user", "current_user", "current_date"],
    *["regclass", "null", "true", "rowid", "rank", "match"],
    *["Mixed Case", "a.b", "f(x)", "it's", 'a"b', "a`b", "a\\b", "50%", ":name", "?", "--", "/* c */", ";", "1", "É"],
]


def test_any_quoted_name_works(store_url):
    mark = "`" if dialect(store_url) == "mysql" else '"'
    quoted = {name: mark + name.replace(mark, mark * 2) + mark for name in ODD_NAMES}
    statements = []
    for it in quoted.values():
        statements.append(f"create table {it} ({it} int primary key, n int, owner int)")
        statements.append(f"insert into {it} values (1, 5, 1), (2, 6, 2)")
    execute(store_url, *statements)
    rules = {"exclude": [f"{name}.owner" for name in quoted], "row_filters": dict.fromkeys(quoted, "owner = 1")}
    for options in ({}, rules):
        with closing(SqlRetriever(store_url, None, **options)) as retriever:
            for name, it in quoted.items():
                result = retriever.query(
                    f"select {it}, n, max({it}.{it}) as m, count(distinct {it}) as c from {it} "
                    f"where {it} = 1 and n in (select n from {it}) group by {it} order by ({it})"
                )
                assert (result.columns, result.rows) == ([name, "n", "m", "c"], [(1, 5, 1, 1)])
