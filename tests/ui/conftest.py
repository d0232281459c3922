import pytest
from starlette.testclient import TestClient

from perdure.ui import create_app


@pytest.fixture
def client(store):
    with TestClient(create_app(store, token="sesame"), headers={"authorization": "Bearer sesame"}) as client:
        yield client
