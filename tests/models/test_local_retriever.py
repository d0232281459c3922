"""The retriever's loop with a real, small model. It shows the protocol and the error handling, not accuracy."""

import os

import pytest

from perdure import RetrievalFailed, SqlRetriever
from support.databases import execute


@pytest.fixture
def shop(new_database):
    url = new_database("sqlite")
    execute(
        url, "create table orders (id integer primary key, item text)", "insert into orders values (1, 'a'), (2, 'b')"
    )
    return url


@pytest.fixture
def model(kind):
    return kind("smollm2", os.environ["PERDURE_LOCAL_MODEL"], temperature=0, max_tokens=150)


def test_a_question_is_answered(shop, model):
    examples = [("List the items.", "SELECT item FROM orders")]
    assert SqlRetriever(shop, model, examples=examples).retrieve("How many orders are there?").rows == [(2,)]


def test_failures_go_back_until_the_attempts_are_spent(shop, model):
    prompts = []

    def spoiled(messages):
        prompts.append(messages)
        return model(messages).replace("orders", "ordrs")

    with pytest.raises(RetrievalFailed) as failed:
        SqlRetriever(shop, spoiled, examples=[("List the items.", "SELECT item FROM orders")]).retrieve("List the ids.")
    assert len(prompts) >= 2 and "no such table" in failed.value.failures[0].error
    assert failed.value.failures[0].error in prompts[1][-1]["content"]
