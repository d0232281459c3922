import pytest

from support.databases import execute
from transactions.shop import CONNECTIONS, DRIVERS, Shop


def open_shop(database, driver, new_database):
    url = new_database(database)
    execute(url, "create table sales (note varchar(200))")
    shop = Shop(url, driver)
    with shop.store:
        yield shop


@pytest.fixture(params=DRIVERS, ids="-".join)
def any_shop(request, new_database):
    """Each database through each of its drivers."""
    yield from open_shop(*request.param, new_database)


@pytest.fixture(params=CONNECTIONS, ids="-".join)
def engine_shop(request, new_database):
    """Each database through SQLAlchemy's `Connection` and `AsyncConnection`."""
    yield from open_shop(*request.param, new_database)


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def shop(request, new_database):
    """Each database through its DB-API driver."""
    yield from open_shop(request.param, "dbapi", new_database)
