"""What `authorize=` lets a viewer see and do."""

import html
import re

import pytest
from starlette.testclient import TestClient

from perdure import Attachment, InvalidArgument, RunFailed, SqlStore, Workflow, agent, human
from perdure.ui import Viewer, create_app
from ui.hosting import PREFIX, application


@pytest.fixture
def app(any_store):
    for team, secret in {"billing": "ours", "sales": "THEIRS"}.items():
        gate = human("ok", prompt=f"{secret} prompt", answer_type=bool, show=["file"])
        inputs = {"file": Attachment(secret.encode(), "text/plain")}
        Workflow(f"{secret}-flow", gate, store=any_store).run(inputs, run_id=f"{team}-1", labels={"team": team})
        failing = Workflow(f"{secret}-failing", agent(lambda: 1 / 0, name="fail"), store=any_store)
        with pytest.raises(RunFailed):
            failing.run(run_id=f"{team}-2", labels={"team": team})
    return application(any_store)


class Visit:
    def __init__(self, app, user):
        self.client = TestClient(app, cookies={"user": user})
        self.csrf = self.get("/updates").json()["csrf"] if user != "stranger" else ""

    def get(self, path, **options):
        return self.client.get(PREFIX + path, **options)

    def post(self, path, **fields):
        return self.client.post(PREFIX + path, data={"csrf": self.csrf, "value": "true"} | fields)


def paths_of(app):
    return {route.path for route in app.routes[1].app._app.routes} - {"/static"}


def requests_about(app, run_id):
    """A request for each route, about this run."""
    link = html.unescape(re.search(r'/attachment\?[^"]*', Visit(app, "lead").get("/run?id=sales-1").text)[0])
    value = f"run={run_id}&source=scope&key=file"
    question = f"run={run_id}&question=ok"
    gets = [f"/?{question}", f"/question?{question}", f"/updates?id={run_id}", f"/run?id={run_id}", f"/value?{value}"]
    gets += [f"/runs?q={run_id}", f"/runs?after={run_id}", f"/attachments?{value}", link.replace("sales-1", run_id)]
    posts = [f"/?{question}", f"/question?{question}", f"/run?id={run_id}&question=ok"]
    posts += [f"/cancel?id={run_id}", f"/retry?id={run_id}"]
    assert {path.partition("?")[0] for path in gets + posts} == paths_of(app)
    return gets, posts


def statuses(store):
    return {run.id: (run.status, len(run.pending)) for run in store.runs()}


def test_another_team_s_run_looks_like_one_that_does_not_exist(app, any_store):
    visit, before = Visit(app, "billing-lead"), statuses(any_store)

    def responses(run_id):
        gets, posts = requests_about(app, run_id)
        found = [*map(visit.get, gets), *map(visit.post, posts)]
        return [(response.status_code, response.text.replace(run_id, "ID")) for response in found]

    assert responses("sales-1") == responses("sales-9") == responses("sales-2")
    assert statuses(any_store) == before


def test_lists_counts_and_searches_hold_only_the_viewer_s_runs(app, any_store):
    visit = Visit(app, "billing-lead")
    paths = "/", "/runs", "/runs?q=-", "/runs?q=SALES", "/runs?label=team=sales", "/?label=team=sales", "/updates"
    for path in paths:
        text = visit.get(path).text
        assert "THEIRS" not in text and "sales-" not in text, path
    assert visit.get("/updates").json()["count"] == 1 and visit.get("/updates?label=team=sales").json()["count"] == 0
    assert visit.get(f"/updates?after={'0' * 32}-0").json()["count"] == 1
    assert "All <strong>2<" in visit.get("/runs").text and "All <strong>0<" in visit.get("/runs?q=sales").text
    assert "Queued 0" in visit.post("/retry?label=team=sales").text and "Queued 1" in visit.post("/retry").text
    assert [run.id for run in any_store.runs("failed")] == ["sales-2"]


def test_whom_it_refuses_gets_nothing_from_any_route(app, any_store):
    visit, before = Visit(app, "stranger"), statuses(any_store)
    gets, posts = requests_about(app, "billing-1")
    for response in [*map(visit.get, gets), *map(visit.post, posts)]:
        assert response.status_code == 403 and "ours" not in response.text
    assert statuses(any_store) == before
    assert TestClient(app).get(PREFIX + "/", follow_redirects=False).headers["location"].startswith("/login?")


def test_answering_and_operating_are_separate_rights(app, any_store):
    auditor, billing, before = Visit(app, "auditor"), Visit(app, "billing"), statuses(any_store)
    _, posts = requests_about(app, "billing-1")
    assert {auditor.post(path).status_code for path in posts} == {403}
    assert {billing.post(path).status_code for path in ("/cancel?id=billing-1", "/retry?id=billing-2", "/retry")} == {
        403
    }
    assert statuses(any_store) == before
    assert (
        'method="post"'
        not in auditor.get("/run?id=billing-1").text + billing.get("/run?id=billing-2").text + billing.get("/runs").text
    )
    assert billing.post(posts[0], by="someone else").status_code == 200
    assert any_store.get("billing-1").history[-1].by == "billing desk"


def test_the_token_keeps_its_full_access(app, any_store):
    client = TestClient(app, headers={"authorization": "Bearer sesame"}, cookies={"user": "billing"})
    assert "THEIRS" in client.get(PREFIX + "/").text
    assert client.post(PREFIX + "/cancel?id=sales-1").status_code == 200 and any_store.get("sales-1").cancellation


def test_a_viewer_s_form_works_in_another_process_and_for_nobody_else(store):
    Workflow("w", human("ok", prompt="?", answer_type=bool), store=store).run(run_id="R")
    one, other = (TestClient(create_app(store, lambda request: Viewer(request.headers["user"]))) for _ in range(2))
    form = {"csrf": one.get("/updates", headers={"user": "a"}).json()["csrf"], "value": "true"}
    assert other.post("/?run=R&question=ok", data=form, headers={"user": "a"}).status_code == 403
    other.cookies = one.cookies
    assert other.post("/?run=R&question=ok", data=form, headers={"user": "b"}).status_code == 403
    assert store.pending()
    assert other.post("/?run=R&question=ok", data=form, headers={"user": "a"}).status_code == 200


def test_a_damaged_run_of_another_team_shows_nothing(tmp_path):
    path = tmp_path / "runs.db"
    with SqlStore(path, encryption_keys=[bytes(32)]) as sealed:
        Workflow("w", human("ok", prompt="?"), store=sealed).run(run_id="sales-1", labels={"team": "sales"})
    with SqlStore(path) as store:
        Workflow("w", human("ok", prompt="?"), store=store).run(run_id="billing-1", labels={"team": "billing"})
        visit = Visit(application(store), "billing")
        assert visit.get("/run?id=sales-1").status_code == 404 and "cannot be read" not in visit.get("/").text


@pytest.mark.parametrize("given", [True, "lead", {"name": "lead"}, False])
def test_anything_but_a_viewer_lets_nobody_in(store, given):
    with pytest.raises(InvalidArgument, match="Viewer or None"):
        TestClient(create_app(store, lambda request: given)).get("/")


@pytest.mark.parametrize(
    "make",
    [
        lambda: Viewer(" "),
        lambda: Viewer(None),
        lambda: Viewer("a", {"team": None}),
        lambda: Viewer("a", "team=billing"),
        lambda: Viewer("a", can_operate="no"),
    ],
)
def test_a_viewer_is_checked(make):
    with pytest.raises(InvalidArgument):
        make()
