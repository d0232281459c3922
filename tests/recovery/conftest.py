import pytest

from recovery.support import CUSTOM


@pytest.fixture
def custom_url(tmp_path):
    return f"{CUSTOM}{tmp_path / 'custom.db'}"


@pytest.fixture(params=["sqlite", "postgres", "mariadb", "custom"])
def any_url(request, new_database, custom_url):
    return custom_url if request.param == "custom" else new_database(request.param)
