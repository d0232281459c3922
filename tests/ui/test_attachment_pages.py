"""Attachments on the pages, and their downloads."""

import re
from collections import deque
from dataclasses import dataclass, field
from urllib.parse import unquote

import pydantic
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from perdure import Attachment, Opaque, PendingResponse, SqlStore, Workflow, agent, for_each, human, loop
from perdure.ui import create_app
from support.pages import found


@dataclass
class Claim:
    receipt: Attachment = field(repr=False)


class Folder(pydantic.RootModel[list[Attachment]]):
    def __iter__(self):
        return iter(self.root)


def picture(content):
    return Attachment(str(content).encode(), "image/png", "scan.png")


def ask(store, value):
    step = agent(lambda: PendingResponse("q", data={"value": value}), name="ask")
    Workflow("w", step, store=store).run(run_id="R")


def downloads(response):
    return found(r'href="([^"]*)" title="Download"', response)


def contents(client, response):
    return [client.get(link).text for link in downloads(response)]


def test_a_question_shows_a_picture_and_offers_it_on_every_store(any_store):
    receipt = Attachment(bytes(range(256)) * 20, "image/png", "receipt.png")
    ask(any_store, receipt)
    with TestClient(Starlette(routes=[Mount("/ops", create_app(any_store, token="t"))])) as client:
        inbox = client.get("/ops/?token=t")
        assert "<bdi>receipt.png</bdi>" in inbox.text and "image/png, 5,120 bytes" in inbox.text
        shown, saved = (client.get(link) for link in [*found(r'<img src="([^"]*)"', inbox), *downloads(inbox)])
    assert shown.content == saved.content == receipt.data and shown.headers["content-type"] == "image/png"
    assert [r.headers["content-disposition"].partition(";")[0] for r in (shown, saved)] == ["inline", "attachment"]


def test_attachments_are_found_in_any_container_and_where_the_text_is_cut(client, store):
    deep = picture(7)
    for _ in range(10):
        deep = [deep]
    value = [Claim(picture(0)), Folder([picture(1)]), Opaque("shop.Order", {"scan": picture(2)}), deque([picture(3)])]
    ask(store, [*value, {picture(5), picture(4)}, {picture(6): picture(0)}, deep, *range(60), picture(8)])
    assert contents(client, client.get("/")) == list("012345678")


def test_a_run_s_page_offers_each_version_and_an_old_link_never_gives_a_newer_one(client, store):
    @agent(name="rescan")
    def rescan(ctx):
        ctx.scope["scan"] = picture(2)
        return picture(3)

    first = agent(lambda: picture(1), name="scan", output_key="scan")
    padding = loop(agent(lambda: 0, name="pad"), max_iterations=100)
    workflow = Workflow("w", padding, first, human("q", prompt="?", show=["scan"]), rescan, store=store)
    workflow.run(run_id="R")
    before = client.get("/run?id=R")
    assert contents(client, before) == ["1", "1", "1"]
    store.complete("R", "q", True)
    workflow.resume("R")
    assert [client.get(link).status_code for link in downloads(before)] == [404, 200, 404]
    assert contents(client, client.get("/run?id=R")) == ["3", "1", "2", "3", "2"]


def test_any_id_and_key_work_in_a_link(client, store):
    odd = "a:/../b?c#d&e=%2F +é"
    step = agent(lambda: PendingResponse("x:y &é", data={odd: picture(1)}), name="ask")
    Workflow("w", step, store=store).run(run_id=odd)
    assert contents(client, client.get("/")) == ["1"]


@pytest.mark.parametrize("kind", ["image/svg+xml", "text/html", "application/pdf", "text/javascript", "text/css"])
def test_only_common_pictures_keep_their_type(client, store, kind):
    ask(store, Attachment(b"<script>alert(1)</script>", kind))
    inbox = client.get("/")
    assert "<img" not in inbox.text and "alert(1)" not in inbox.text
    headers = client.get(f"{downloads(inbox)[0]}&inline=1").headers
    assert (headers["content-type"], headers["x-content-type-options"]) == ("application/octet-stream", "nosniff")
    assert headers["content-disposition"].startswith("attachment;") and headers["cache-control"] == "no-store"
    assert headers["content-security-policy"] == inbox.headers["content-security-policy"]


@pytest.mark.parametrize(
    ("name", "saved_as"),
    [
        (None, "attachment.png"),
        ("..", "attachment.png"),
        ("Büro 1.png", "Büro 1.png"),
        ("../../a\\b.png", "_.._a_b.png"),
        ('"><script>x</script>\r\nset-cookie: a=b;\0.png', "___script_x__script_ set-cookie_ a=b;_x00.png"),
        ("bill\u202egnp.exe", "bill_u202egnp.exe"),
        ("bill.png" + " " * 500 + ".exe", "bill.png .exe"),
        ("a" * 10**5 + ".exe", "a" * 60 + "…" + "a" * 56 + ".exe"),
    ],
    ids=["none", "dots", "accent", "path", "markup", "reversed", "padded", "long"],
)
def test_a_name_stays_text(client, store, name, saved_as):
    ask(store, [Attachment(b"1", "image/png", name)])
    inbox = client.get("/")
    assert "<script>" not in inbox.text and "\u202e" not in inbox.text and len(inbox.text) < 10_000
    header = client.get(downloads(inbox)[0]).headers["content-disposition"]
    encoded = re.fullmatch(r"""attachment; filename="[\w .-]+"; filename\*=UTF-8''([\w%.~-]+)""", header, re.ASCII)[1]
    assert unquote(encoded) == saved_as


def test_attachments_need_the_token_and_other_sites_cannot_embed_them(client, store):
    ask(store, [picture(number) for number in range(21)])
    inbox = client.get("/")
    for link in (downloads(inbox)[0], *found(r'href="(/attachments[^"]*)"', inbox)):
        stranger = TestClient(client.app)
        assert stranger.get(link).status_code == 401
        assert stranger.get(f"{link}&token=sesame").content == client.get(link).content
        assert stranger.get(link, headers={"sec-fetch-site": "same-site", "sec-fetch-dest": "image"}).status_code == 403


def test_many_attachments_are_paged(client, store):
    ask(store, [picture(number) for number in range(41)])
    pages = [client.get("/")]
    while following := found(r'href="(/attachments[^"]*)"', pages[-1]):
        pages.append(client.get(following[0]))
    assert [len(downloads(page)) for page in pages] == [20, 20, 1]
    assert "21 more attachments" in pages[0].text and contents(client, pages[-1]) == ["40"]


def test_large_attachments_do_not_make_a_large_page(tmp_path):
    with SqlStore(tmp_path / "runs.db") as store, TestClient(create_app(store, token="t")) as client:
        scans = [picture(f"{number:<50000}") for number in range(20)]
        Workflow("w", for_each("scans", human("q", prompt="?", show=["item"])), store=store).run({"scans": scans})
        inbox = client.get("/?token=t")
        assert len(inbox.text) < 50_000 and inbox.text.count('loading="lazy"') == 20


def test_a_huge_picture_is_only_offered(client, store):
    ask(store, Attachment(bytes(10 * 2**20 + 1), "image/png"))
    inbox = client.get("/")
    assert "<img" not in inbox.text and len(downloads(inbox)) == 1


def test_a_bad_link_is_explained(client, store):
    ask(store, picture(1))
    for status, queries in {
        400: ["", "run=R", "run=R&source=x", "run=R&source=writes:-1", "run=R&source=result:²"],
        404: ["run=x&source=scope", "run=R&source=scope", "run=R&source=writes:9", "run=R&source=question:x&key=value"],
    }.items():
        for response in (client.get(f"/{path}?{query}") for query in queries for path in ("attachment", "attachments")):
            assert response.status_code == status and "<h1>" in response.text, response.url
