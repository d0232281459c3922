"""The stored values that the model is shown."""

import pytest

from perdure import SqlRetriever
from support.databases import dialect, execute
from support.scripted import scripted, told

ADA = {"customer": 1}
DIGITS = "(" + " union all ".join(f"select {n} as n" for n in range(11)) + ")"
ROWS = f"from {DIGITS} a, {DIGITS} b, {DIGITS} c"
NAMES = ["São Paulo", "Zürich", "AC/DC", "Led Zeppelin", "O'Neil & Sons", "Москва", "USA", "IN", "Order 1234"]


@pytest.fixture
def places(store_url):
    """A small table, and a large one whose special rows come after those that are sampled."""
    kind = "jsonb" if dialect(store_url) == "postgresql" else "json"
    charset = " character set utf8mb4" * (dialect(store_url) == "mysql")
    columns = f"(id int primary key, name varchar(50){charset}, state varchar(10), details {kind})"
    details = """'{"size": {"width": 1}, "tags": ["a"]}'"""
    special = ", ".join(
        f"""({2000 + n}, '{name.replace("'", "''")}', '{"open" if n else "rare"}', {details})"""
        for n, name in enumerate(NAMES)
    )
    number = "a.n * 121 + b.n * 11 + c.n"
    execute(
        store_url,
        f"create table few {columns}",
        f"create table many {columns}",
        f"insert into many (id, name, state) select {number}, {number}, 'open' {ROWS}",
        f"insert into few values {special}",
        f"insert into many values {special}",
    )
    return store_url


def matched(retriever, question, params=None):
    return retriever.describe(question, params).partition("-- Stored values")[2]


def test_short_lists_and_json_keys_are_shown_only_where_values_are_allowed(places):
    assert "open" not in SqlRetriever(places, None).describe("Which are open?")
    for allowed in ({"samples": 2}, {"match_values": True}):
        few, many = SqlRetriever(places, None, **allowed).describe().split("CREATE TABLE many")
        assert "JSON with $.size.width, $.tags[*]" in few
        assert "one of 'open', 'rare'" in many and "O''Neil" not in few + many
    assert "'rare'" not in SqlRetriever(places, None, tables=["many"], samples=1).describe()


def test_values_are_matched_as_people_type_them(places):
    spellings = {
        "Who lives in sao paulo?": "'São Paulo'",
        "Shops in ZURICH": "'Zürich'",
        "Songs by led zepelin": "'Led Zeppelin'",
        "What did o'neil buy?": "'O''Neil & Sons'",
        "Кто живёт в городе москва?": "'Москва'",
        "Is order 1234 open?": "'Order 1234'",
    }
    for table in ("few", "many"):
        retriever = SqlRetriever(places, None, tables=[table], match_values=True)
        for question, literal in spellings.items():
            assert f"{table}.name = {literal}" in matched(retriever, question), question
        assert matched(retriever, "How many names are in the list?") == ""
    retriever = SqlRetriever(places, None, tables=["few"], match_values=True)
    assert matched(retriever, "Who is using software and more?") == ""
    assert "'AC/DC'" in matched(retriever, "Albums by acdc") and "'USA'" in matched(retriever, "In the United States")


def test_a_value_stored_a_moment_ago_is_matched(shop, guarded):
    retriever = guarded(match_values=True)
    assert matched(retriever, "Where is my kettle?", ADA) == ""
    execute(shop, "insert into orders values (4, 1, 'Kettle', 5)")
    assert "orders.note = 'Kettle'" in matched(retriever, "Where is my kettle?", ADA)


@pytest.mark.parametrize("size", ["small", "large"])
def test_nothing_hidden_is_matched_listed_or_suggested(shop, guarded, size):
    if size == "large":
        execute(shop, f"insert into orders select 9 + a.n * 121 + b.n * 11 + c.n, 1, 'lamp', 1 {ROWS}")
        execute(shop, f"insert into customers select 9 + a.n * 121 + b.n * 11 + c.n, 'Ada', 'HIDDEN' {ROWS}")
    guess = "select * from orders, customers where note = 'hidden ordr' or name like '%hiden%'"
    model = scripted(guess, guess)
    retriever = guarded(model, match_values=True, samples=3)
    assert "HIDDEN order" in matched(retriever, "Is there a hidden order?", {"customer": 2})
    retriever.retrieve("Is there a hidden order, hidden ssn, hidden pay or hidden run?", ADA)
    assert "no row has orders.note" in told(model) and "'lamp'" in told(model) and "HIDDEN" not in told(model)


def test_a_value_that_only_others_have_is_as_absent_as_an_invented_one(guarded):
    model = scripted(*["select count(*) from orders where note = 'HIDDEN order'"] * 2)
    assert guarded(model, match_values=True).retrieve("?", ADA).rows == [(0,)]
    assert "no row has" in told(model)


@pytest.mark.parametrize(
    "condition",
    ["note = 'Lamps'", "'Lamps' = o.note", "note <> 'Lamps'", "note in ('desk', 'Lamps')", "upper(note) like 'LAMPS%'"],
)
def test_a_condition_that_finds_nothing_is_sent_back_once(guarded, condition):
    first, second = (f"select count(*) from orders o where {test}" for test in (condition, "note = 'lamp'"))
    model = scripted(first, second)
    found = guarded(model, match_values=True, max_retries=0).retrieve("?", ADA)
    assert (found.sql, [failure.sql for failure in found.failures]) == (second, [first])
    assert "orders.note = 'lamp'" in model.prompts[1][-1]["content"]


def test_a_value_of_another_table_comes_with_its_join(guarded):
    model = scripted(*["select total from orders o where note = 'grace'"] * 2)
    guarded(model, match_values=True).retrieve("?", ADA)
    assert "customers.name = 'Grace', with JOIN customers ON customers.id = o.customer_id" in told(model)


NO_SOFA = "select id from orders where note = 'sofa'"


@pytest.mark.parametrize(
    "second",
    [NO_SOFA, "CANNOT_ANSWER: no sofa", "select sofa from orders where id = 1", "None.", "select note from orders"],
)
def test_finding_nothing_can_be_the_answer(guarded, second):
    found = guarded(scripted(NO_SOFA, second), match_values=True).retrieve("?", ADA)
    assert (found.sql, found.rows) == (NO_SOFA, [])


def test_the_model_is_asked_only_once_otherwise(guarded):
    assert guarded(scripted(NO_SOFA)).retrieve("?", ADA).rows == []
    for sql in [
        "select id from orders where note = 'lamp' and total > 99",
        "select * from (select 'x' as note from orders) t where note = 'y'",
        "select id from orders where total = '99'",
    ]:
        assert guarded(scripted(sql), match_values=True).retrieve("?", ADA).rows == []


def test_a_value_is_shown_only_as_a_literal_that_finds_its_row(store_url):
    execute(store_url, "create table t (path varchar(50))")
    slash = "\\" * (1 + (dialect(store_url) == "mysql"))
    execute(store_url, f"insert into t values ('C:{slash}new''s files'), ('files\nCREATE TABLE evil')")
    retriever = SqlRetriever(store_url, None, match_values=True)
    assert "evil" not in retriever.describe("Which files?")
    condition = matched(retriever, "Is c:\\new's files there?").splitlines()[1].removeprefix("-- ")
    assert retriever.query(f"select * from t where {condition}").rows == [("C:\\new's files",)]
