"""The loop with the model, and the results."""

import asyncio
import re
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest

from perdure import (
    CannotAnswer,
    InvalidArgument,
    LlmAgent,
    MemoryStore,
    ReplyCutOff,
    Retrieval,
    RetrievalFailed,
    RunFailed,
    SqlRetriever,
    SqlStore,
    Workflow,
    for_each,
)
from support.databases import execute
from support.processes import in_child
from support.scripted import scripted, told

ADA = {"customer": 1}


def test_a_failure_goes_back_with_the_databases_own_error(guarded, call):
    model = scripted("select totl from orders", "Sure!\n```sql\nselect note, total from orders order by id;\n```")
    result = call(guarded(model).retrieve, "What did I buy?", ADA)
    assert (result.sql, result.attempts) == ("select note, total from orders order by id", 2)
    assert [content.text for content in result] == ["note: lamp, total: 10", "note: desk, total: 30"]
    assert result[0].row == ("lamp", 10) and dict(result[0].row) == {"note": "lamp", "total": 10}
    *_, query, error = model.prompts[1]
    assert "select totl" in query["content"] and result.failures[0].error in error["content"]
    assert "totl" in result.failures[0].error


def test_spent_attempts_raise_with_each_query_and_error(guarded):
    model = scripted(ReplyCutOff("length"), "I like turtles", "drop table orders", "drop table orders", "select 1 +")
    with pytest.raises(
        RetrievalFailed, match=r"(?s)5 attempts.*cut off.*turtles.*drop table.*read-only.*syntax"
    ) as failed:
        guarded(model, max_retries=4).retrieve("?", ADA)
    assert len(failed.value.failures) == 5
    assert "tried that query before" in model.prompts[4][-1]["content"]


def test_cannot_answer_differs_from_no_rows(guarded):
    retriever = guarded(scripted("CANNOT_ANSWER: there is no weather here", "select note from orders where id = 2"))
    with pytest.raises(CannotAnswer, match="no weather"):
        retriever.retrieve("Will it rain?", ADA)
    assert str(retriever.retrieve("?", ADA)) == "note\n(no rows)"


def test_replies_that_never_hold_a_query_mean_that_no_data_answers(guarded):
    with pytest.raises(CannotAnswer, match="wrote no query"):
        guarded(scripted("You are welcome!", "You are welcome!"), max_retries=1).retrieve("Thanks", ADA)
    with pytest.raises(RetrievalFailed) as failed:
        guarded(scripted("select nothing from orders", "Sorry."), max_retries=1).retrieve("?", ADA)
    assert type(failed.value) is RetrievalFailed


def test_a_reply_with_two_queries_goes_back(guarded):
    low, high = "SELECT min(total) FROM orders", "SELECT max(total) FROM orders"
    model = scripted(
        f"Least:\n```sql\n{low}\n```\nMost:\n```sql\n{high}\n```", "select min(total), max(total) from orders"
    )
    assert guarded(model).retrieve("The least and the most?", ADA).rows == [(10, 30)]
    assert all(part in told(model) for part in (low, high, "2 queries"))


@pytest.mark.parametrize(
    ("sql", "advice"),
    [
        ("select name from orders o", "customers.name, with JOIN customers ON customers.id = o.customer_id"),
        ("select c.note from orders o join customers c on c.id = o.customer_id", "Instead of c.note, write o.note"),
        ("select NAME from orders", "write customers.name, with JOIN"),
        ("select id from orders, customers", "orders.id or customers.id"),
        ("select order_total from orders", "similar ones are orders.total"),
        ("select * from customer", "like customer: customers"),
    ],
)
def test_an_error_comes_with_what_the_schema_knows(guarded, sql, advice):
    model = scripted(sql, "select 1")
    guarded(model).retrieve("?", ADA)
    assert advice in model.prompts[1][-1]["content"]


def test_advice_names_nothing_hidden(guarded):
    model = scripted("select sn, secrets from customers", "select * from salary", "select * from run", "select 1")
    guarded(model, max_retries=3).retrieve("?", ADA)
    assert not re.search(r"ssn|secret\b|salaries|runs", told(model))


def test_a_follow_up_is_asked_with_the_earlier_questions_and_no_rows(guarded, call):
    model = scripted(*["select note from orders"] * 9)
    retriever, history = guarded(model), []
    for number in range(7):
        history.append(call(retriever.retrieve, f"Question {number}", ADA, history=history))
    said = [message["content"] for message in model.prompts[-1][1:]]
    assert said[::2] == [f"Question {number}" for number in range(1, 7)]
    assert said[1::2] == ["```sql\nselect note from orders\n```"] * 5 and "lamp" not in told(model)
    guarded(model, row_filters={}).retrieve("And then?", history[0])
    assert "Question 0" in told(model)
    with pytest.raises(InvalidArgument, match="what retrieve"):
        retriever.retrieve("?", ADA, history=["Question 0"])


def test_neither_the_scope_nor_a_model_supplies_the_history(guarded):
    retriever = guarded(scripted("select 7"), row_filters={})
    assert Workflow("w", retriever.retrieve).run({"question": "?", "history": ["Hello"]}).output.rows == [(7,)]

    def model(messages, tools):
        return " ".join(tools[0]["parameters"]["properties"])

    assert LlmAgent("clerk", model, "?", tools=[retriever.retrieve])() == "question params"


NO, NONE, BAD = "CANNOT_ANSWER: no", "select 1 where 0", "select nothing"


@pytest.mark.parametrize(
    ("replies", "winner"),
    [
        (["select 1", "select 2", "select 2.0 as two"], "select 2"),
        (["select 1, 2", "select 2, 1"], "select 1, 2"),
        (["select 1", "select 2", "select 3"], "select 1"),
        ([NONE, "select 0", "select 3"], "select 3"),
        ([NONE, "select 3", NONE], NONE),
        ([BAD, NO, "select 3"], "select 3"),
        (["select 9", "values (1), (2)", "values (2), (1)"], "values (1), (2)"),
        (["values (1), (2)", "values (2), (1)", "values (2), (1)"], "values (2), (1)"),
        (["select 1", NO, NO], CannotAnswer),
        (["select 1", "Hello.", "Hello."], "select 1"),
        ([BAD, BAD, BAD], RetrievalFailed),
    ],
)
def test_candidates_vote_on_the_result_and_stop_at_a_majority(new_database, replies, winner):
    execute(url := new_database("sqlite"), "create table t (n int)")
    model = scripted(*replies)
    try:
        outcome = SqlRetriever(url, model, candidates=3, max_retries=0).retrieve("?").sql
    except RetrievalFailed as error:
        outcome = type(error)
    assert outcome == winner
    # A model at temperature 0 would give one answer to the same messages.
    assert len({str(messages) for messages in model.prompts}) == len(replies)


def test_the_prompt_can_be_replaced_and_text_is_expanded_once(guarded):
    async def model(messages):
        prompts.extend(messages)
        return "select 1"

    prompts, options = (
        [],
        {"prompt": "{instructions} {x}\n{schema}", "instructions": "Be {schema}", "examples": [("Q", "A")]},
    )
    retriever = guarded(model, **options)
    retriever.retrieve("{schema}?", ADA)
    expected = ["Be {schema} {x}\n" + retriever.describe(), "Q", "```sql\nA\n```", "{schema}?"]
    assert [message["content"] for message in prompts] == expected


VALUES = {
    "sqlite": {
        "1": 1,
        "1.5": 1.5,
        "'é'": "é",
        "''": "",
        "x'00ff'": b"\0\xff",
        "null": None,
        "cast(x'ff' as text)": "�",
    },
    "postgres": {
        "1.10": Decimal("1.10"),
        "0.1::float8": 0.1,
        "'-infinity'::float8": float("-inf"),
        "true": True,
        "date '2026-01-02'": date(2026, 1, 2),
        "date 'infinity'": "infinity",
        "time '03:04:05.5'": time(3, 4, 5, 500000),
        "timestamptz '2026-01-02 03:04+02'": datetime(2026, 1, 2, 1, 4, tzinfo=timezone.utc),
        "interval '1 year -2 days -03:00:00.25'": timedelta(363, hours=-3, milliseconds=-250),
        f"'{UUID(int=5)}'::uuid": UUID(int=5),
        """'{"a": [1, null]}'::jsonb""": {"a": [1, None]},
        "array[array[1, null], array[3, 4]]": [[1, None], [3, 4]],
        r"""array['a,"b\', 'NULL', '', null]""": ['a,"b\\', "NULL", "", None],
        "array[]::date[]": [],
        r"'\x00ff'::bytea": b"\0\xff",
        "'10.0.0.1'::inet": "10.0.0.1",
        "null::int": None,
    },
    "mariadb": {
        "1.10": Decimal("1.10"),
        "18446744073709551615": 2**64 - 1,
        "1e-1": 0.1,
        "date '2026-01-02'": date(2026, 1, 2),
        "cast('2026-01-02 03:04:05.5' as datetime(1))": datetime(2026, 1, 2, 3, 4, 5, 500000),
        "cast('-100:00:01' as time)": -timedelta(hours=100, seconds=1),
        "x'00ff'": b"\0\xff",
        "'é' collate utf8mb4_bin": "é",
        "0 || 1": 1,
        "null": None,
    },
}


@pytest.mark.parametrize("database", VALUES)
def test_values_are_native_and_can_be_stored(database, new_database):
    execute(url := new_database(database), "create table t (n int)")
    values, store = VALUES[database], SqlStore(url)
    retriever = SqlRetriever(store, lambda messages: "select " + ", ".join(f"{sql} as same" for sql in values))
    Workflow("w", retriever.as_agent("question", "found"), store=store).run({"question": "?"}, run_id="r")
    found = store.get("r").output
    assert repr(found.rows) == repr([tuple(values.values())])
    assert found.columns == list(found.to_pandas().columns) == ["same"] * len(values)
    assert in_child(read_stored, url) == ["Retrieval", len(values)]


def read_stored(url):
    from support.processes import say

    found = SqlStore(url).get("r").output
    say([type(found).__name__, len(dict(found[0].row))])


def test_stored_text_stays_text_and_truncation_is_never_silent():
    result = Retrieval("select '<b>'", ["<i>"], [("<script>a|b\n\x1b",)], truncated=True)
    assert not any(tag in result._repr_html_() for tag in ("<b>", "<i>", "<script>"))
    assert str(result).splitlines()[1] == r"<script>a\|b\n\x1b"
    with pytest.warns(UserWarning, match="truncated"):
        assert result.to_pandas().attrs["truncated"]


def test_a_recorded_retrieval_is_not_asked_again(shop, guarded, call):
    model, outcomes = scripted("select total from orders"), iter([0, 1, 1])
    lookup = guarded(model).as_agent("question", "orders", params=lambda ctx: {"customer": int(ctx.labels["customer"])})
    each = for_each("orders", lambda item: item.row["total"] / next(outcomes), concurrency=1)
    workflow = Workflow("w", lookup, each, store=SqlStore(shop))
    with pytest.raises(RunFailed, match="ZeroDivisionError"):
        call(workflow.run, {"question": "?"}, run_id="r", labels={"customer": "1"})
    assert (sorted(call(workflow.resume, "r").output), len(model.prompts)) == ([10, 30], 1)


def test_concurrent_askers_behind_pgbouncer_get_their_own_rows(pgbouncer, new_database):
    execute(url := new_database("postgres"), "create table t as select generate_series(0, 7) as n")
    retriever = SqlRetriever(pgbouncer.before(url), None, row_filters={"t": "n = :n"})

    async def main():
        return await asyncio.gather(*(retriever.aquery("select n from t", {"n": n % 8}) for n in range(200)))

    assert [result.rows for result in asyncio.run(main())] == [[(n % 8,)] for n in range(200)]


def test_a_steps_earlier_queries_do_not_reach_an_asker_with_other_params(guarded):
    model = scripted(*["select note from orders"] * 3)
    lookup = guarded(model).as_agent("question", "found", params=lambda customer: {"customer": customer})
    chat = Workflow("chat", lookup, store=MemoryStore())
    for question, customer in [("First", 1), ("Second", 2), ("Third", 1)]:
        chat.run({"question": question, "customer": customer}, conversation_id="shared")
    assert "First" not in told(model, 1) and "First" in told(model, 2) and "Second" not in told(model, 2)
