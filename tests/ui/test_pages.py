"""What the pages show, and what their forms do."""

import enum
import html
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from typing import Literal

import pandas
import pydantic
import pytest
from pydantic.alias_generators import to_camel
from starlette.testclient import TestClient

from perdure import (
    Approve,
    ChatReply,
    LlmAgent,
    Opaque,
    RunFailed,
    SqlRetriever,
    Usage,
    Workflow,
    agent,
    child,
    for_each,
    human,
    loop,
    tool,
    wait_for,
)
from perdure.testing import Clock, ScriptedModel
from perdure.ui import create_app
from support.agents import use, using
from support.pages import found, signed_in

HOSTILE = "<script>alert(1)</script>\"'><img src=x>{{7*7}}"


@dataclass
class Review:
    approved: bool
    amount: int
    note: str = "none"


class Address(pydantic.BaseModel):
    city: str


class Parcel(pydantic.BaseModel):
    to: Address
    weight: float | None


def ask(store, answer_type, **options):
    workflow = Workflow("w", human("q", prompt="?", answer_type=answer_type, **options), store=store)
    workflow.run(run_id="R")
    return workflow


def answer(client, form):
    return client.post("/?run=R&question=q", data={"by": "support desk"} | form)


@pytest.mark.parametrize(
    ("answer_type", "control", "form", "expected"),
    [
        (bool, ">Reject<", {"value": "false"}, False),
        (Literal[1, "1"], "<select", {"value": '"1"'}, "1"),
        (int, "A whole number", {"value": "42"}, 42),
        (str, "<textarea", {"value": "true\r\n2"}, "true\n2"),
        (str | None, "<textarea", {"value": "true"}, "true"),
        (int | None, "optional", {"value": ""}, None),
        (date, "A date, such as", {"value": "2030-01-31"}, date(2030, 1, 31)),
        (Decimal, "<input", {"value": "19.90"}, Decimal("19.90")),
        (list[int], "each a whole number", {"value": "[1, 2]"}, [1, 2]),
        (None, "Text or JSON", {"value": "fine"}, "fine"),
        (Review, 'name="value.note"', {"value.approved": "true", "value.amount": "3"}, Review(True, 3)),
        (Parcel, 'name="value.to"', {"value.to": '{"city": "Oslo"}'}, Parcel(to=Address(city="Oslo"), weight=None)),
    ],
)
def test_a_form_is_made_from_the_schema(client, store, answer_type, control, form, expected):
    workflow = ask(store, answer_type)
    assert control in client.get("/").text
    assert answer(client, form).status_code == 200
    assert repr(workflow.resume("R").output) == repr(expected)


def test_an_invalid_answer_keeps_its_input(client, store):
    ask(store, Review)
    response = answer(client, {"value.approved": "true", "value.amount": "many", "value.note": HOSTILE})
    assert response.status_code == 422 and "amount" in found(r'role="alert">(.*)', response)[0]
    assert found(r"\n(.*)</textarea>", response) == [HOSTILE] and 'value="true" selected' in response.text


def test_mistyped_json_is_not_taken_for_text(client, store):
    ask(store, None)
    assert answer(client, {"value": '{"a": 1'}).status_code == 422


def test_a_double_click_is_harmless_and_a_second_answer_is_refused(client, store):
    ask(store, str)
    form = {"value": "1"}
    assert [answer(client, form).status_code for _ in range(2)] == [200, 200]
    response = answer(client, form | {"value": "my long reply"})
    assert response.status_code == 409 and "not recorded" in response.text and "my long reply" in response.text


def test_a_late_answer_is_refused(client, store):
    with Clock() as clock:
        ask(store, str, timeout=60)
        assert "due" in client.get("/").text
        clock.advance(61)
        response = answer(client, {"value": "my long reply"})
    assert response.status_code == 409 and "my long reply" in response.text


def walk(client, url, pattern):
    pages = [client.get(url)]
    while following := found(r'rel="next" href="([^"]*)"', pages[-1]):
        pages.append(client.get(following[0]))
    return [found(pattern, page) for page in pages]


def test_the_inbox_pages_within_a_run_and_keeps_its_filter(client, store):
    workflow = Workflow("w", for_each("items", human("q", prompt="Item {item}?")), store=store)
    workflow.run({"items": list(range(45))}, labels={"team": "a"})
    workflow.run({"items": [99]}, labels={"team": "b"})
    pages = walk(client, "/?label=team%3Da", r"Item (\d+)\?")
    assert [len(page) for page in pages] == [20, 20, 5]
    assert sorted(int(item) for page in pages for item in page) == list(range(45))
    assert "No open questions match" in client.get("/?workflow=other").text


def test_runs_are_paged_and_filtered(client, store):
    for number in range(55):
        Workflow("done", agent(name="a")(lambda: 1), store=store).run(run_id=f"D-{number}")
    ask(store, bool)
    first, second = walk(client, "/runs?status=completed", r'/run\?id=([^"]*)"')
    assert (len(first), len(second), len({*first, *second} - {"R"})) == (50, 5, 55)
    assert walk(client, "/runs?workflow=w", r'/run\?id=([^"]*)"') == [["R"]]


@pytest.mark.parametrize(
    "url", ["/?after=x", "/?label=x", "/runs?status=x", "/runs?after=x", "/run", "/run?id=x", "/run?id=x&end=y", "/x"]
)
def test_a_bad_link_is_explained(client, url):
    response = client.get(url)
    assert response.status_code in (400, 404) and "<h1>" in response.text


def test_every_store_is_served_and_a_cut_off_page_link_is_explained(any_store):
    ask(any_store, bool)
    with TestClient(create_app(any_store, token="t")) as client:
        assert "Approve" in client.get("/?token=t").text
        assert client.get("/?after=00-1").status_code == 400


@pytest.mark.parametrize("run_id", [HOSTILE, "a/../b//c?d#e&f=%2F +é", ".."])
def test_stored_text_is_text_and_any_id_works(client, store, run_id):
    @agent(name="<img src=x>")
    def fail():
        raise ValueError(HOSTILE)

    gate = human("<script>", prompt="{text}", answer_type=Literal[HOSTILE], show=["text", HOSTILE])
    workflow = Workflow("<img src=x>", gate, fail, store=store)
    workflow.run({"text": HOSTILE, HOSTILE: {HOSTILE: ["\ud800"]}}, run_id=run_id, labels={"<script>": HOSTILE})
    inbox = client.get("/")
    form = {"by": HOSTILE, "value": HOSTILE}
    assert client.post(found(r'method="post" action="([^"]*)"', inbox)[0], data=form).status_code == 200
    with pytest.raises(RunFailed):
        workflow.resume(run_id)
    run = client.get(found(r'href="(/run\?[^"]*)"', inbox)[0])
    for page in (inbox, run, client.get("/runs")):
        assert HOSTILE in html.unescape(page.text) and "<script>" not in page.text and "<img" not in page.text
    assert "Traceback" in run.text


def test_huge_values_and_long_histories_are_cut(client, store):
    steps = loop(agent(name="a")(lambda: 1), max_iterations=250)
    Workflow("w", steps, store=store).run({"text": "x" * 10**6, "rows": [["y" * 99] * 99] * 99}, run_id="R")
    response = client.get("/run?id=R")
    assert len(response.text) < 150_000 and "990,000 more characters" in response.text
    assert "151 to 250 of 250" in response.text
    assert "51 to 150" in client.get(found(r'rel="prev" href="([^"]*)"', response)[0]).text


def test_sql_and_tokens_are_shown(client, store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.executescript("create table orders (id, item); insert into orders values (1, 'kettle')")
    shop = SqlRetriever(tmp_path / "shop.db", ScriptedModel("SELECT item FROM orders", "SELECT id FROM orders"))
    reply = LlmAgent("reply", ScriptedModel(ChatReply("Hello", Usage(1200, 34))), "{ticket}", retriever=shop)
    Workflow("w", shop.as_agent("ticket", "found"), reply, store=store).run({"ticket": "What?"}, run_id="R")
    text = client.get("/run?id=R").text
    assert "SELECT item FROM orders" in text and "<td>kettle</td>" in text and "SELECT id FROM orders" in text
    assert text.count("1,200 tokens in, 34 out") == 2


def test_cancel(client, store):
    ask(store, bool)
    assert "Cancel this run" not in client.post("/cancel?id=R").text
    assert store.get("R").status == "cancelled"


def test_a_run_links_to_its_family_and_shows_its_waits_and_cancellation(client, store):
    kid = Workflow("kid", wait_for(HOSTILE, output_key="payment", timeout=600))
    workflow = Workflow("w", child(kid, run_id="K&1"), store=store)
    workflow.start(run_id="P", priority=3)
    workflow.resume("P")
    parent = client.get("/run?id=P")
    assert found(r'href="(/run\?[^"]*)"', parent) == ["/run?id=K%261"] * 2 and "priority 3" in parent.text
    inner = client.get("/run?id=K%261")
    assert found(r'child of <a href="([^"]*)"', inner) == ["/run?id=P"]
    assert found(r"event <strong>(.*?)</strong>", inner) == [HOSTILE] and "in 10 minutes" in inner.text
    store.cancel("P", by="Ada", reason=HOSTILE)
    cancelled = client.get("/run?id=P")
    assert "by Ada" in cancelled.text and HOSTILE in found(r'"text faint">(.*?)</div>', cancelled)
    assert "Waiting for" not in cancelled.text and "<script>" not in cancelled.text + inner.text


def test_a_long_list_of_children_is_paged(client, store, monkeypatch):
    monkeypatch.setattr("perdure.ui._run_page.MOST_LISTED", 2)
    each = for_each("items", child(Workflow("kid", human("q", prompt="?"))))
    Workflow("w", each, store=store).run({"items": [1, 2, 3]}, run_id="P")
    response = client.get("/run?id=P")
    assert (len(found(r'class="id"', response)), response.text.count("and 1 more")) == (2, 1)
    later = client.get(found(r'href="([^"]*)">Later children', response)[0])
    assert found(r'class="id"><a[^>]*>([^<]*)', later) == store.get("P").children[2:]


def test_a_search_forgives_case_and_separators_on_every_store(any_store):
    for run_id in ("Büro_7", "büro-77", "100%", "it's"):
        Workflow("w", agent(name="a")(lambda: 1), store=any_store).run(run_id=run_id)
    with signed_in(any_store) as client:

        def search(text):
            response = client.get("/runs", params={"q": text})
            return response.url.params.get("id") or found(r'class="id"><a[^>]*>([^<]*)', response)

        assert [search(text) for text in ("BÜRO 7 ", "IT'S", "%", "ÜRO")] == [
            "Büro_7",
            "it's",
            ["100%"],
            ["büro-77", "Büro_7"],
        ]
        assert search("bäro") == search("\\") == search("x" * 600) == search("a\0") == []
        for text, count in {"ÜRO": 2, "äro": 0, "%": 1, "'": 1}.items():
            assert f"All <strong>{count}<" in client.get("/runs", params={"q": text}).text
        assert client.get("/run?id=büro7").url.params["id"] == "Büro_7"


@pytest.mark.parametrize(
    "value",
    ["x" * 150_000 + "END", [*range(1500), "END"], pandas.DataFrame({"n": [*range(500), "END"]})],
    ids=["text", "list", "frame"],
)
def test_a_value_that_is_cut_links_to_all_of_it(client, store, value):
    Workflow("w", human("q", prompt="?", show=["value"]), store=store).run({"value": value}, run_id="R")
    response = client.get("/run?id=R")
    links = found(r'href="([^"]*)"[^>]*>This is only a part', response)
    assert "END" not in response.text and len(links) == 2 and all("END" in client.get(link).text for link in links)


@pytest.mark.parametrize(
    ("answer_type", "initial"),
    [
        (float, 3.142),
        (Decimal, Decimal("1.200")),
        (str | None, "none"),
        (str, "\na\r\nb "),
        (list[str], ["a, b", "none"]),
        (list[str], [" padded", "two\nlines", ""]),
        (list[float], [1.234, 2.0]),
        (None, "42"),
        (None, "[not json"),
        (Review, Review(False, 0, "")),
        (Parcel, Parcel(to=Address(city="Oslo"), weight=None)),
    ],
)
def test_a_form_that_is_sent_as_it_came_gives_its_initial_value(client, store, answer_type, initial):
    workflow, page = ask(store, answer_type, initial=lambda: initial), client.get("/").text
    controls = (
        r'<input [^>]*?name="([^"]*)"[^>]*? value="([^"]*)"',
        r'(?s)<textarea [^>]*?name="([^"]*)"[^>]*>\n(.*?)</textarea>',
        r'(?s)<select [^>]*?name="([^"]*)".*?value="([^"]*)" selected',
    )
    form = {name: html.unescape(text) for pattern in controls for name, text in re.findall(pattern, page)}
    assert answer(client, form | {"by": "support desk"}).status_code == 200
    assert repr(workflow.resume("R").output) == repr(initial)


def test_a_model_s_own_refusal_is_told_without_python(client, store):
    class Strict(pydantic.BaseModel):
        amount: int

        @pydantic.field_validator("amount")
        @classmethod
        def check(cls, amount):
            raise ValueError("too high")

    workflow = ask(store, Strict)
    store.complete("R", "q", {"amount": 5})
    workflow.resume("R")
    assert found(r"could not be used: ([^<]*)", client.get("/")) == ["amount: too high"]


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Payout(pydantic.BaseModel):
    model_config = {"alias_generator": to_camel, "populate_by_name": True}
    net_amount: Decimal
    level: Level = Level.LOW
    reference: int | str | None = None
    remark: str | None = None
    slot: time | None = None
    rates: list[float] = []


def from_page(client, fields):
    asked = found(r'name="asked" value="(\w+)"', client.get("/"))[0]
    return answer(client, {"asked": asked} | {f"value.{name}": text for name, text in fields.items()})


def test_a_pydantic_model_s_fields_are_read_as_typed(client, store):
    workflow = ask(store, Payout, initial=lambda: {"net_amount": 5, "rates": [1.125]})
    page = client.get("/").text
    assert ">Net amount<" in page and 'value="5"' in page and ">HIGH<" in page and "\n1.1250<" in page
    refused = from_page(client, {"netAmount": "1.200", "slot": "14:30-15:00"})
    assert [error[:12] for error in found(r'class="error text">([^<]*)', refused)] == ["“1.200” can ", "Enter a time"]
    from_page(client, {"netAmount": "19,90", "reference": "0071", "remark": "None", "rates": "1.1250\n2,5"})
    expected = Payout(net_amount=Decimal("19.90"), reference="0071", remark="None", rates=[1.125, 2.5])
    assert repr(workflow.resume("R").output) == repr(expected)


@dataclass
class Capped:
    value: int

    def __post_init__(self):
        assert self.value < 10


def paying(store, to):
    def pay(to: str, amount: Capped):
        return f"{to} gets {amount.value}"

    workflow = using([tool(pay, approval=True)], use("pay", to=to, amount={"value": 1}), store=store)
    workflow.run(run_id="R")
    return workflow


def test_a_refused_edit_comes_back_only_to_its_author(client, store):
    workflow = paying(store, "supplier")
    store.pending()[0].complete(Approve({"to": "elsewhere", "amount": {"value": 99}}), by="Support Desk")
    workflow.resume("R")
    assert "elsewhere" not in client.get("/").text
    client.cookies["perdure_name"] = "support%20desk"
    assert "\nelsewhere</textarea>" in client.get("/").text
    client.post("/?run=R&question=a/pay[0]", data={"by": "support desk", "value": "true"})
    assert workflow.resume("R").output == "supplier gets 1"


def test_marks_that_reverse_text_are_spelled_out(client, store):
    paying(store, "account \u202e0001\u202c")
    assert "account \\u202e0001\\u202c" in client.get("/").text and "invisible marks" in client.get("/").text


def test_a_model_whose_class_is_not_loaded_shows_only_its_fields(client, store):
    notes = {"unset": ["id"], "extra": {"colour": "red"}, "private": {"_key": "sesame"}}
    Workflow("w", lambda: None, store=store).run(
        {"message": Opaque("shop.Message", {"id": 7, None: notes})}, run_id="r"
    )
    page = client.get("/run?id=r").text
    assert "id: 7" in page and "colour: red" in page and "unset" not in page and "sesame" not in page


def test_recorded_calls_are_paged_and_can_be_read_whole(client, store):
    def work(ctx):
        for number in range(51):
            ctx.once(f"{HOSTILE} {number}", lambda: {"text": "long " * 5000 + "end"})
        with pytest.raises(ZeroDivisionError):
            ctx.once("divide", lambda: 1 / 0)

    Workflow("w", work, store=store).run(run_id="r")
    page = client.get("/run?id=r").text
    assert "Calls 3 to 52 of 52" in page and "ZeroDivisionError" in page and "<script>alert" not in page
    assert "Calls 1 to 2 of 52" in client.get("/run?id=r&calls=2").text
    whole = html.unescape(re.search(r'href="([^"]*call%3A50[^"]*)"', page)[1])
    assert "long end" in client.get(whole).text
    assert client.get(whole.replace("call%3A50", "call%3A52")).status_code == 404
