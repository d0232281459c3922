"""The inbox's pages, read without a browser."""

import html
import re

from starlette.testclient import TestClient

from perdure.ui import create_app


def signed_in(store):
    """A client of the store's inbox that sends the token, "sesame", with each request."""
    return TestClient(create_app(store, token="sesame"), headers={"authorization": "Bearer sesame"})


def found(pattern, response):
    return [html.unescape(match) for match in re.findall(pattern, response.text)]
