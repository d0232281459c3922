import pytest

from recovery.support import CUSTOM


@pytest.fixture(params=["sqlite"])
def store_url(tmp_path):
    """An empty database for a `SqlStore`, of each kind in turn."""
    return f"sqlite:///{tmp_path / 'runs.db'}"


@pytest.fixture
def custom_url(tmp_path):
    return f"{CUSTOM}{tmp_path / 'custom.db'}"


@pytest.fixture(params=["sql", "custom"])
def any_url(request, store_url, custom_url):
    return store_url if request.param == "sql" else custom_url
