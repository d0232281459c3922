import base64
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from typing import Any

import pytest
from mcp.server import MCPServer
from pydantic import BaseModel

from llm.mcp_server import PLAIN_COMMAND, Shop, Web, calling, connected
from perdure import Attachment, LlmAgent
from support.agents import flow, results, uses
from support.processes import eventually

PNG = b"\x89PNG\r\n\x1a\n\xfb\xff\xfe"
ENCODED = base64.b64encode(PNG).decode()
PICTURE = Attachment(PNG, "image/png")


def text(words):
    return {"type": "text", "text": words}


def image(data=ENCODED, **fields):
    return {"type": "image", "data": data, **fields}


def resource(**fields):
    return {"type": "resource", "resource": fields}


@pytest.fixture(scope="module")
def plain():
    with connected(PLAIN_COMMAND, output_key="result") as tools:
        yield tools


def result_of(tools, name, **arguments):
    return calling(tools, name, **arguments).run().scope["result"]


@pytest.mark.parametrize(
    "content, expected",
    [
        ([], None),
        ([text("a"), text(""), text("b")], "a\n\nb"),
        ([image(mimeType="image/png")], PICTURE),
        ([text("a"), text("b"), image(mimeType="image/png"), text("c")], ["a\nb", PICTURE, "c"]),
        ([{"type": "audio", "data": "YWJj", "mimeType": "audio/OGG; rate=8"}], Attachment(b"abc", "audio/ogg")),
        ([resource(uri="repo://a.md", mimeType="text/x-rst", text="Hi")], "Resource repo://a.md (text/x-rst):\nHi"),
        (
            [resource(uri="file:///a%20b.pdf?v=1", blob="YWJj")],
            ["Resource file:///a%20b.pdf?v=1:", Attachment(b"abc", "application/pdf", "a b.pdf")],
        ),
        (
            [{"type": "resource_link", "uri": "s3://q", "name": "Q3", "mimeType": "text/csv", "description": "Sales"}],
            "Link to s3://q (Q3, text/csv): Sales",
        ),
        # The rest is what careless servers send.
        ([image()], PICTURE),
        ([image(mimeType=None)], PICTURE),
        ([image(mimeType="png")], PICTURE),
        ([image(mimeType="image/jpeg")], PICTURE),
        ([image("YWJj", mimeType="image/*")], Attachment(b"abc", "application/octet-stream")),
        ([image(f"data:image/png;base64,{ENCODED}")], PICTURE),
        ([image(base64.urlsafe_b64encode(PNG).decode().rstrip("=") + "\n")], PICTURE),
        ([text("a"), image("<é>")], "a\n(image that is not valid base64: <é>)"),
        ([image("")], "(empty image)"),
        ([text("a"), {"type": "video", "url": "u"}], 'a\n{"type": "video", "url": "u"}'),
    ],
)
def test_content(plain, content, expected):
    assert result_of(plain, "echo", content=content) == expected


@pytest.mark.parametrize(
    "content, data, expected",
    [
        ([], {"rows": [1]}, {"rows": [1]}),
        ([text("")], {"result": ""}, {"result": ""}),
        ([text("One row.")], {"rows": ["é"]}, 'One row.\n{"rows": ["é"]}'),
        ([text("The end.")], {"next": None}, 'The end.\n{"next": null}'),
        ([text("21")], {"celsius": 21}, '21\n{"celsius": 21}'),
        ([text('{"a": 1}')], {"a": 1, "b": 2}, '{"a": 1}\n{"a": 1, "b": 2}'),
        ([text("Done."), text('{"b":2,"a":1}')], {"a": 1, "b": 2}, 'Done.\n{"b":2,"a":1}'),
        ([text("Hi")], {"content": "Hi"}, "Hi"),
        ([image(mimeType="image/png")], {"content": [image(mimeType="image/png")]}, PICTURE),
        ([image(mimeType="image/png")], {"width": 1}, [PICTURE, '{"width": 1}']),
    ],
)
def test_structured_content(plain, content, data, expected):
    assert result_of(plain, "echo", content=content, structuredContent=data) == expected


class Order(BaseModel):
    id: int
    day: date = date(2025, 1, 2)


@pytest.mark.parametrize(
    "kind, value, expected",
    [
        (str, "3", "3"),
        (float, 3, "3"),
        (dict[str, Any], {"mean": float("nan")}, '{"mean":NaN}'),
        (bool, False, "false"),
        (date, date(2025, 1, 2), '"2025-01-02"'),
        (list[str], ["a", "b"], "a\nb"),
        (list[int], [1], "1"),
        (dict[str, int], {"result": 1}, '{"result":1}'),
        (Order, Order(id=1), '{"id":1,"day":"2025-01-02"}'),
        (list[Order], [Order(id=1)] * 2, '{"id":1,"day":"2025-01-02"}\n{"id":1,"day":"2025-01-02"}'),
        (list[list[int]], [[1, 2], [3]], '1\n2\n3\n{"result": [[1, 2], [3]]}'),
    ],
)
def test_what_the_sdk_sends_twice_is_given_once(kind, value, expected):
    server = MCPServer("s", log_level="CRITICAL")

    @server.tool()
    def get() -> kind:
        return value

    with connected(server, output_key="result") as tools:
        # Some versions of the SDK indent their JSON.
        assert result_of(tools, "get").replace("\n", "").replace(" ", "") == expected.replace("\n", "").replace(" ", "")


def test_an_error_carries_all_its_text(plain):
    content = [text("Failed."), resource(uri="log://1", text="disk full"), image()]
    said = calling(plain, "echo", content=content, structuredContent={"code": 28}, isError=True).run().output
    assert said == f'Error: Failed.\nResource log://1:\ndisk full\n{PICTURE}\n{{"code": 28}}'


def test_a_large_image_over_http():
    with Web(has_sessions=True) as web, connected(web.url, output_key="result") as tools:
        assert result_of(tools, "photo", size=2**20) == Attachment(bytes(2**20), "image/png")


def test_the_calls_of_one_reply_go_on_at_once_and_an_image_reaches_the_model():
    def model(messages, tools):
        if not (told := results(messages)):
            return uses(("hold", "{}"), ("hold", "{}"), ("photo", '{"size": 3}'))
        assert told[:2] == ["released"] * 2 and repr(Attachment(bytes(3), "image/png")) in repr(told[2])
        return "done"

    with connected(shop := Shop()) as tools, ThreadPoolExecutor() as threads:
        run = threads.submit(flow(LlmAgent("a", model, "?", tools=[tools], parallel_tools=True)).run)
        try:
            eventually(lambda: shop.seen["started"] == 2 or run.done())
        finally:
            shop.release.set()
        assert run.result().output == "done"
