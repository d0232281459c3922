"""A filter in a link applies, or is refused."""

import pytest


@pytest.mark.parametrize(
    "link",
    [
        "/?label=a=1&label=b=2",
        "/?status=failed",
        "/?labels=a=1",
        "/runs?workflow=a&workflow=b",
        "/runs?Status=failed",
        "/runs?limit=5",
        "/runs?token=sesame&status=failed&status=waiting",
    ],
)
def test_a_filter_that_would_be_dropped_is_refused(client, link):
    response = client.get(link)
    assert response.status_code == 400 and "This page" in response.text


@pytest.mark.parametrize("link", ["/?utm_source=mail&answered=1&status=", "/runs?workflow=a&workflow=a&label="])
def test_other_parameters_pass(client, link):
    assert client.get(link).status_code == 200
