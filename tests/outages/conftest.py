import pytest

from support.databases import execute
from support.proxy import Proxy


@pytest.fixture(params=["postgres", "mariadb", "mysql"])
def url(request, new_database):
    """A database on each server, with a business table that has one row."""
    url = new_database(request.param)
    execute(url, "create table stock (id int primary key, sold int)", "insert into stock values (1, 0)")
    return url


@pytest.fixture
def proxy(url):
    with Proxy(url) as proxy:
        yield proxy
