"""A connection that has gone silent is replaced, and the query is not blamed for it."""

import pytest

from perdure import QueryFailed, SqlRetriever, StoreError
from support.databases import execute
from support.proxy import Proxy

QUERY = "select amount from sales"


@pytest.fixture
def proxy(server_url):
    execute(server_url, "create table sales (amount int)", "insert into sales values (7)")
    with Proxy(server_url) as proxy:
        yield proxy


@pytest.mark.parametrize("reads_schema", [False, True])
def test_a_silent_pooled_connection_is_replaced(proxy, reads_schema):
    retriever = SqlRetriever(proxy.url, None, timeout=3600)
    retriever.query(QUERY)
    proxy.silence()
    if reads_schema:
        retriever.refresh()
    assert retriever.query(QUERY).rows == [(7,)] and proxy.swallowed.is_set()


def test_a_connection_that_is_lost_during_a_query_is_named(proxy):
    retriever = SqlRetriever(proxy.url, None, timeout=0.5)
    retriever.query(QUERY)
    proxy.silence_at(b"amount")
    with pytest.raises(QueryFailed, match=r"did not answer.*connection was lost"):
        retriever.query(QUERY)
    assert retriever.query(QUERY).rows == [(7,)]


def test_a_server_that_does_not_answer_is_named(proxy):
    retriever = SqlRetriever(proxy.url + "&connect_timeout=2", None, timeout=3600)
    retriever.query(QUERY)
    proxy.on_request = lambda link, data: proxy.silence()
    with pytest.raises(StoreError, match=r"timed out.*running and reachable"):
        retriever.query(QUERY)
