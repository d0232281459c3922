"""The token, cross-site requests and mounting."""

import re

import pytest
from starlette.applications import Starlette
from starlette.authentication import AuthCredentials, AuthenticationBackend, SimpleUser
from starlette.middleware import Middleware
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.routing import Mount
from starlette.testclient import TestClient

from perdure import InvalidArgument, Workflow, human
from perdure.ui import create_app

ANSWER = "/?run=R-1&question=ok"


@pytest.fixture
def app(store):
    Workflow("refund", human("ok", prompt="Refund 40?", answer_type=bool), store=store).run(run_id="R-1")
    return create_app(store, token="sesame")


def sign_in(client, prefix=""):
    csrf = re.search(r'name="csrf" value="(\w+)"', client.get(f"{prefix}/?token=sesame").text)[1]
    return {"csrf": csrf, "value": "true", "by": "support desk"}


@pytest.mark.parametrize("path", ["/", "/runs", "/run?id=R-1", "/?token=wrong", "/?token=", "/?token=é", "/other"])
def test_nothing_is_shown_without_the_token(app, store, path):
    client = TestClient(app, headers={"authorization": "Bearer wrong"})
    response = client.get(path)
    assert response.status_code == 401 and "Refund" not in response.text and not response.cookies
    assert client.post(ANSWER, data={"value": "true", "by": "x"}).status_code == 401
    assert store.pending()


def test_the_token_is_exchanged_for_a_cookie_and_kept_out_of_logs(app):
    logged = []

    async def server(scope, receive, send):
        await app(scope, receive, send)
        logged.append(scope["query_string"])

    client = TestClient(server)
    response = client.get("/run?id=R-1&token=sesame", follow_redirects=False)
    cookie = response.headers["set-cookie"]
    assert (response.headers["location"], logged) == ("/run?id=R-1", [b"id=R-1"])
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and "sesame" not in cookie
    response = client.get("/")
    assert "Refund 40?" in response.text and "sesame" not in response.text
    assert "default-src 'none'" in response.headers["content-security-policy"]


def test_a_token_is_generated_and_never_blank(store):
    assert create_app(store).token != create_app(store).token
    with pytest.raises(InvalidArgument):
        create_app(store, token="")


@pytest.mark.parametrize("path", [ANSWER, "/cancel?id=R-1"])
@pytest.mark.parametrize(
    ("headers", "fields"),
    [
        ({"origin": "http://other.example"}, {}),
        ({"origin": "http://testserver:81"}, {}),
        ({"origin": "null"}, {}),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, {}),
        ({"sec-fetch-site": "same-site"}, {}),
        ({}, {"csrf": ""}),
    ],
)
def test_cross_site_posts_are_refused(app, store, path, headers, fields):
    client = TestClient(app)
    assert client.post(path, data=sign_in(client) | fields, headers=headers).status_code == 403
    assert store.pending()


def test_other_sites_may_link_but_not_embed(app):
    client = TestClient(app, headers={"sec-fetch-site": "cross-site"})
    assert client.get("/?token=sesame", headers={"sec-fetch-dest": "document"}).status_code == 200
    assert client.get("/", headers={"sec-fetch-dest": "iframe"}).status_code == 403


def test_a_name_is_required_and_remembered(app, store):
    client = TestClient(app)
    form = sign_in(client)
    assert client.post(ANSWER, data=form | {"by": " "}).status_code == 422
    assert "Answer recorded" in client.post(ANSWER, data=form | {"by": "Büro; 1"}).text
    assert store.get("R-1").history[-1].by == "Büro; 1"
    Workflow("other", human("ok", prompt="?"), store=store).run()
    assert 'value="Büro; 1"' in client.get("/").text


def test_mounted_it_keeps_to_its_prefix_and_records_the_signed_in_user(app, store):
    class Backend(AuthenticationBackend):
        async def authenticate(self, connection):
            return AuthCredentials(), SimpleUser("billing desk")

    middleware = [Middleware(AuthenticationMiddleware, backend=Backend())]
    client = TestClient(Starlette(routes=[Mount("/ops/flows", app)], middleware=middleware))
    form = sign_in(client, "/ops/flows")
    assert [cookie.path for cookie in client.cookies.jar] == ["/ops/flows"]
    for path in ("/", "/runs", "/run?id=R-1"):
        links = re.findall(r'(?:href|action)="([^"]*)"', client.get(f"/ops/flows{path}").text)
        assert links and all(link.startswith("/ops/flows/") for link in links)
    assert client.get("/ops/flows/static/style.css").status_code == 200
    assert client.post(f"/ops/flows{ANSWER}", data=form).url.path == "/ops/flows/"
    assert store.get("R-1").history[-1].by == "billing desk"
