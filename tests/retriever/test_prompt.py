"""What the model is told of the server, of names, of examples and of tables that do not fit."""

import re
from contextlib import closing

import pytest

from perdure import InvalidArgument, RetrievalFailed, SqlRetriever
from support.databases import connect, dialect, execute, native_rows
from support.scripted import scripted, told
from support.selection import tables_in

SERVERS = ["sqlite", "postgres", "mariadb", "mysql"]
KEYWORDS = {
    "postgres": "select word from pg_get_keywords()",
    "mariadb": "select word from information_schema.keywords",
    "mysql": "select word from information_schema.keywords",
}
ODD_WORDS = (
    "index check values primary transaction current_date current_user localtime utc_date true false null system_user "
    "current_role regclass user top qualify interval rank key window cast raise isnull glob limit distinct table dual "
    "sample only lateral _utf8 1e5 Mixed é"
)
ODD_NAMES = ODD_WORDS.split()


@pytest.mark.parametrize(
    ("server", "name", "trap"),
    [
        ("sqlite", r"SQLite 3\.\d+", "strftime"),
        ("postgres", r"PostgreSQL \d\d", "::numeric"),
        ("mariadb", r"MariaDB 1\d\.\d+", "JSON_VALUE"),
        ("mysql", r"MySQL \d+\.\d+", "grouped"),
    ],
)
def test_the_prompt_has_the_true_server_and_its_date(new_database, server, name, trap):
    execute(url := new_database(server), "create table t (n int)")
    retriever = SqlRetriever(url, model := scripted("select current_date"))
    days = [retriever.query("select current_date").rows[0][0], retriever.retrieve("?").rows[0][0]]
    assert re.search(name, told(model)) and trap in told(model) and any(str(day) in told(model) for day in days)


def test_the_date_is_that_of_the_queries_time_zone(new_database):
    execute(url := new_database("postgres"), "create table t (n int)")
    dates = set()
    # These zones are more than a day apart.
    for zone in ("Pacific/Kiritimati", "Pacific/Pago_Pago"):
        SqlRetriever(f"{url}?options=-c%20timezone%3D{zone}", model := scripted("select 1")).retrieve("?")
        dates.add(re.search(rf"day, (\S+), in the time zone {zone}", told(model))[1])
    assert len(dates) == 2


@pytest.mark.parametrize("server", SERVERS)
def test_every_name_works_as_it_is_shown(new_database, server):
    url = new_database(server)
    with closing(connect(url)) as connection:
        keywords = [word.lower() for (word,) in native_rows(connection, KEYWORDS[server])] if server in KEYWORDS else []
    names = list(dict.fromkeys(["plain", *ODD_NAMES, *sorted(keywords)[::8]]))
    quoted = "`{}`".format if dialect(url) == "mysql" else '"{}"'.format
    execute(url, f"create table t ({', '.join(quoted(name) + ' int' for name in names)})")
    execute(url, f"insert into t values ({', '.join(['7'] * len(names))})")
    execute(url, *(f"create view {quoted(name)} as select 7 as n" for name in ODD_NAMES))
    # A restricted table is read through a subquery, where SQLite takes a bare `true` for the value.
    retriever = SqlRetriever(url, None, row_filters={"t": "1 = 1"}, tables=["t", *ODD_NAMES])
    schema = retriever.describe()
    shown = re.findall(r"^  (\S+) ", schema.partition("CREATE TABLE t (")[2].partition(");")[0], re.MULTILINE)
    assert len(shown) == len(names) and shown[0] == "plain"
    for start in range(0, len(shown), 60):
        group = shown[start : start + 60]
        uses = ", ".join(f"(select {name} from t where {name} = 7 order by {name})" for name in group)
        assert retriever.query(f"select {uses}").rows == [(7,) * len(group)]
    views = re.findall(r"CREATE VIEW (\S+)", schema)
    uses = ", ".join(f"(select {view}.n from {view})" for view in views)
    assert retriever.query(f"select {uses}").rows == [(7,) * len(ODD_NAMES)]


@pytest.fixture
def library(new_database):
    tables = [f"create table filler{n} (id int primary key, stuff text)" for n in range(140)]
    tables += ["create table authors (id int primary key)", "create table books (id int primary key, title text)"]
    tables += ["create table w (a references authors, b references books)", "create table wages (pay int)"]
    execute(url := new_database("sqlite"), "begin", *tables, "create table secrets (n int)", "commit")
    return lambda model=None, **options: SqlRetriever(
        url, model, **{"schema_budget": 200, "exclude": ["secrets"]} | options
    )


def test_over_the_budget_the_best_tables_are_shown_with_their_joins(library):
    schema = library().describe("Which author wrote the most books?")
    assert tables_in(schema) == {"authors", "books", "w"} and len(schema) <= 200


@pytest.mark.parametrize(
    "reply",
    [
        "SHOW_TABLES: Wages, secrets",
        "SHOW TABLES: pay",
        "CANNOT_ANSWER: I do not know the columns of wages",
        "May I see `wages`?",
        "select amount from wages",
    ],
)
def test_the_model_sees_the_other_tables_names_and_can_ask_for_them(library, reply):
    model = scripted(reply, "select pay from wages")
    found = library(model, max_retries=1).retrieve("Qual é o total dos salários?")
    assert "wages" in told(model, 0) and "wages" not in tables_in(told(model, 0))
    assert "wages" in tables_in(told(model, 1)) and "secrets" not in told(model, 0) + told(model, 1)
    assert found.attempts == 1 + reply.startswith("select")


def test_asking_for_tables_comes_to_an_end(library):
    model = scripted(*(f"SHOW_TABLES: filler{n}" for n in range(50, 60)))
    with pytest.raises(RetrievalFailed, match="no other tables"):
        library(model).retrieve("?")
    assert len(model.prompts) == 6


def test_a_follow_up_keeps_the_earlier_querys_tables(library):
    model = scripted("select 1")
    retriever = library(model)
    retriever.retrieve("E em 2023?", history=[retriever.query("select pay from wages")])
    assert "wages" in tables_in(told(model))


def test_select_tables_chooses_among_the_visible_tables(library, call):
    async def choose(question, tables):
        assert question == "Salários?" and "secrets" not in tables
        return [name.upper() for name, definition in tables.items() if "pay" in definition]

    model = scripted("select 1")
    call(library(model, select_tables=choose, schema_budget=10**6).retrieve, "Salários?")
    assert tables_in(told(model)) == {"wages"} and "authors" in told(model)
    everything = library(select_tables=lambda question, tables: reversed(tables)).describe("?")
    assert "wages" in tables_in(everything) and len(everything) <= 200
    for wrong in (["secrets"], None, [("wages", 0.9)]):
        with pytest.raises(InvalidArgument, match="select_tables="):
            library(select_tables=lambda question, tables, wrong=wrong: wrong).describe("?")


def test_the_tables_that_match_the_question_are_repeated_and_retries_are_narrowed_to_them(library):
    model = scripted(*["select pay from books"] * 2, "SHOW_TABLES: authors", "select 1")
    library(model, schema_budget=10**6).retrieve("Which titles do the books have?")
    first, second, afresh, widened = model.prompts
    assert first[0]["content"].endswith("words:\nbooks(id, title)") and len(tables_in(told(model, 0))) == 144
    assert tables_in(told(model, 1)) == {"books", "wages"} and "select pay from books" in second[-2]["content"]
    assert len(afresh) == 2 and "no such column: pay" in afresh[-1]["content"]
    assert "authors" in tables_in(widened[0]["content"])
    library(model := scripted("select title + from books", "select 1"), schema_budget=10**6).retrieve("Which books?")
    assert model.prompts[1][0] == model.prompts[0][0] and "Instead of" not in model.prompts[1][-1]["content"]


def test_of_many_examples_those_like_the_question_are_shown(library):
    examples = [(f"What stuff is in filler {n}?", f"select stuff from filler{n}") for n in range(1000)]
    examples.insert(500, ("What is the highest wage?", "select max(pay) from wages"))
    model = scripted("select 1", "select 1")
    library(model, examples=examples).retrieve("What are the total wages?")
    assert "max(pay)" in model.prompts[0][-2]["content"] and len(model.prompts[0]) == 18
    library(model, examples=examples[:20]).retrieve("What are the total wages?")
    assert [message["content"] for message in model.prompts[1][1:-1:2]] == [question for question, _ in examples[:20]]
