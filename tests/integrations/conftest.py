import pytest


@pytest.fixture
def postgres_url(new_database):
    return new_database("postgres")
