"""Classes that are made while a program runs, and that another process therefore has to find or make again."""

import gc
from typing import Generic, Optional, TypeVar

import pydantic
import pytest

from perdure import Opaque
from perdure._values import SchemaMismatch, classes_in, decode, encode
from values.support import canonical, resume_elsewhere, round_trip

T = TypeVar("T")


class Order(pydantic.BaseModel):
    id: int
    note: str = ""


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


Extraction = pydantic.create_model("Extracted", id=(int, ...))
Summary = pydantic.create_model("Summarized", id=(int, ...))

MODELS = """
    import enum
    from collections import namedtuple
    from dataclasses import dataclass
    from datetime import date
    from typing import *
    from pydantic import *
    from perdure import Usage
    from perdure._values import encode

    T = TypeVar("T")

    class Order(BaseModel):
        id: int

    class Page(BaseModel, Generic[T]):
        items: list[T]

    @dataclass
    class Box(Generic[T]):
        item: T
"""


def test_generic_models_resume_as_their_own_classes(tmp_path):
    source = """
    def make():
        return [
            Page[Order](items=[{"id": 1}]),
            Page[Page[Order]](items=[{"items": [{"id": 2}]}]),
            Page[dict[str, Optional[date]]](items=[{"a": "2024-01-01", "b": None}]),
            Page[List[Usage] | tuple[int, ...]](items=[(1, 2)]),
            Page[Literal["a", 1]](items=["a"]),
            Page[Box[int]](items=[{"item": 1}]),
            RootModel[list[str]](["a"]),
            RootModel[dict[str, Page[int]]]({"a": {"items": [1]}}),
        ]

    def check(value):
        assert value == make()
        assert list(map(type, value)) == list(map(type, make()))
    """
    resume_elsewhere(tmp_path, MODELS + source)


def test_an_argument_that_cannot_be_stored_whole_leaves_the_data_whole(tmp_path):
    source = """
    def make():
        return Page[Annotated[int, Field(gt=0)]](items=[1]), Page[TypeVar("U")](items=[Order(id=1)])

    def check(value):
        assert [page.model_dump() for page in value] == [{"items": [1]}, {"items": [{"id": 1}]}]
        assert all(isinstance(page, Page) for page in value)
    """
    resume_elsewhere(tmp_path, MODELS + source)


def test_models_that_an_agent_creates_resume_as_copies(tmp_path):
    source = """
    import warnings
    import typing_extensions

    def make():
        class Local(BaseModel, Generic[T], frozen=True):
            item: T

            @field_validator("item")
            def double(cls, item):
                return item * 2

        class Size(typing_extensions.TypedDict):
            width: int

        Kind = enum.Enum("Kind", {"SALE": "s"})
        Line = create_model("Line", sku=(str, Field(alias="SKU")), kind=(Kind, ...), size=(Size, ...))
        Invoice = create_model(
            "Invoice", __base__=Order, lines=(list[Line], []), note=(str, ""), cost=(int, Field(0, exclude=True))
        )
        invoice = Invoice(id=1, lines=[{"SKU": "A", "kind": "s", "size": {"width": 2}}], cost=5)
        return Page[Invoice](items=[invoice]), Local[int](item=2), namedtuple("Pair", "a b")(1, 2)

    def check(value):
        warnings.simplefilter("error")
        (page, local, pair), made = value, make()
        for options in ({}, {"by_alias": True}, {"exclude_defaults": True}, {"exclude_unset": True}):
            assert page.model_dump_json(**options) == made[0].model_dump_json(**options)
        [invoice] = page.items
        assert isinstance(invoice, Order) and invoice.cost == 5
        assert made[0].items[0].lines[0].kind == invoice.lines[0].kind
        assert type(invoice).model_validate(invoice.model_dump(by_alias=True)).lines == invoice.lines
        assert (local.item, len({local}), pair.b, repr(value)) == (4, 1, 2, repr(made))
        assert encode(value, "value") == encode(made, "value")
    """
    resume_elsewhere(tmp_path, MODELS + source)


def test_created_models_of_one_name_resume_as_the_right_one(tmp_path):
    source = """
    Short = create_model("Row", id=(int, ...))
    Twin = create_model("Row", id=(int, ...))
    Long = create_model("Row", id=(int, ...), note=(str, ""))
    LISTED = [create_model("Row", id=(int, Field(le=limit))) for limit in (5, 50)]

    def make():
        fresh = create_model("Row", id=(float, ...))(id=1), create_model("Order", id=(float, ...))(id=1)
        return [cls(id=1) for cls in (Short, Twin, Long, *LISTED)], fresh

    def check(value):
        known, fresh = value
        assert list(map(type, known)) == [Short, Twin, Long, *LISTED]
        assert [type(each).model_fields["id"].annotation for each in fresh] == [float, float]
    """
    resume_elsewhere(tmp_path, MODELS + source)


def test_a_model_that_a_library_wrapped_resumes_without_the_library(tmp_path):
    (tmp_path / "wrapping.py").write_text("import pydantic\nclass Mixin(pydantic.BaseModel): ...")
    source = """
    def make():
        from wrapping import Mixin

        return create_model("Order", __base__=(Order, Mixin))(id=1)

    def check(value):
        assert value == Order(id=1)
    """
    resume_elsewhere(tmp_path, MODELS + source)


def test_an_answer_may_be_of_a_generic_or_created_model(tmp_path):
    source = """
    from perdure._answers import describe_type, find_type

    Held = create_model("Created", id=(int, ...))

    def make():
        return describe_type(Page[Order]), describe_type(Held)

    def check(value):
        assert list(map(find_type, value)) == [Page[Order], Held]
    """
    resume_elsewhere(tmp_path, MODELS + source)


CHANGING = """
    from pydantic import create_model

    Result = create_model("Extraction", {})

    def make():
        return Result(id=1)

    def check(value):
        assert value == Result(id=1)
"""


def test_a_created_model_that_its_module_holds_may_change_like_any_other(tmp_path):
    resume_elsewhere(tmp_path, CHANGING.format("id=(int, ...)"), CHANGING.format("id=(int, ...), note=(str, '')"))


def test_a_created_model_that_no_longer_fits_stops_the_run(tmp_path):
    with pytest.raises(AssertionError, match=r"WorkflowChanged(.|\n)*no longer has the field 'id'"):
        resume_elsewhere(tmp_path, CHANGING.format("id=(int, ...)"), CHANGING.format("key=(int, 0)"))


def test_a_class_with_code_is_found_if_it_was_made_and_is_never_copied(tmp_path):
    source = """
    from pydantic import BaseModel, computed_field

    def define():
        class Total(BaseModel):
            net: int

            @computed_field
            def gross(self) -> int:
                return self.net * 2

        return Total

    def make():
        return define()(net=1)

    def check(value):
        assert value.model_dump() == {"net": 1, "gross": 2}
    """
    with pytest.raises(AssertionError, match="Total cannot be rebuilt: its class is not loaded"):
        resume_elsewhere(tmp_path, source)
    (folder := tmp_path / "made").mkdir()
    resume_elsewhere(folder, source + "\n    MADE = [define()]")


def test_created_models_of_one_name_are_told_apart_in_one_process():
    made = [pydantic.create_model("Order", id=(int, ...), **more)(id=1) for more in ({}, {"paid": (bool, False)})]
    assert round_trip([*made, Order(id=1)]) == [*made, Order(id=1)]


def test_an_annotation_has_the_newest_definition_but_does_not_take_a_namesakes_values():
    old, new = (pydantic.create_model("Line", **{field: (int, 0)}) for field in ("total", "amount"))
    blob = encode([old()], "lines")
    assert decode(blob, classes_in([new, old]), strict=True) == [old()]
    with pytest.raises(SchemaMismatch, match="no longer has the field 'total'"):
        decode(blob, classes_in([new]), strict=True)
    namesakes = [pydantic.create_model(name, id=(int, 0))() for name in ("Extracted", "Order")]
    assert decode(encode(namesakes, "values"), classes_in([Extraction, Order]), strict=True) == namesakes


def test_models_that_refer_to_each_other_stay_small():
    layers = [pydantic.create_model("Layer", id=(int, 0))]
    for _ in range(25):
        layers.append(pydantic.create_model("Layer", a=(Optional[layers[-1]], None), b=(list[layers[-1]], [])))  # noqa: UP045
    node = pydantic.create_model("Node", children=(list["Node"], []))  # noqa: F821
    for value in (layers[-1](), node(children=[node()])):
        assert round_trip(value) == value
        assert len(encode(value, "value")) < 10_000


def test_a_model_stored_by_its_name_alone_is_read_and_is_the_same_value():
    created = Opaque(f"{__name__}.Summarized", {"id": 1})
    generic = Opaque(f"{__name__}.Page[bytes]", {"items": [b"a"]})
    gc.collect()
    assert decode(encode([created, generic], "old"), strict=True) == [Summary(id=1), Page(items=[b"a"])]
    assert canonical([created, generic]) == canonical([Summary(id=1), Page[bytes](items=[b"a"])])


@pytest.mark.parametrize(
    "details",
    [
        "{",
        '{"origin":"builtins.list","arguments":[]}',
        '{"origin":"this.Zen","arguments":[]}',
        *(f'{{"copy":{{"kind":"{kind}","bases":["threading.Thread"]}}}}' for kind in ("model", "enum", "subclass", "")),
    ],
)
def test_a_reference_that_makes_no_sense_makes_no_class(details):
    blob = encode(Opaque("shop.Thing", {}, "object", f"{details}\nshop.Thing"), "thing")
    assert decode(blob) == Opaque("shop.Thing", {})
    assert encode(decode(blob), "thing") == blob
    with pytest.raises(SchemaMismatch):
        decode(blob, strict=True)


OPENAI = """
    import json, threading
    from http.server import BaseHTTPRequestHandler, HTTPServer
    import openai, pydantic

    class Ticket(pydantic.BaseModel):
        id: int

    TEXT = json.dumps({"id": 7})
    MESSAGE = {"role": "assistant", "content": TEXT}
    CONTENT = [{"type": "output_text", "text": TEXT, "annotations": []}]
    REPLIES = {
        "/chat/completions": {
            "id": "c", "object": "chat.completion", "created": 1, "model": "m", "unknown": [1],
            "choices": [{"index": 0, "finish_reason": "stop", "message": MESSAGE}],
            "usage": {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3},
        },
        "/responses": {
            "id": "r", "object": "response", "created_at": 1, "model": "m", "tools": [], "tool_choice": "auto",
            "output": [{"type": "message", "id": "o", "role": "assistant", "status": "completed", "content": CONTENT}],
        },
    }

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.send_header("x-request-id", "request-1")
            self.end_headers()
            self.wfile.write(json.dumps(REPLIES[self.path]).encode())

    def make():
        server = HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{server.server_port}", api_key="none")
        created = pydantic.create_model("Created", id=(int, ...))
        return [
            client.chat.completions.parse(model="m", messages=[], response_format=Ticket),
            client.responses.parse(model="m", input="", text_format=Ticket),
            client.chat.completions.parse(model="m", messages=[], response_format=created),
        ]

    def check(value):
        chat, response, other = value
        assert chat.choices[0].message.parsed == response.output_parsed == Ticket(id=7)
        assert (other.choices[0].message.parsed.id, chat._request_id, chat.unknown) == (7, "request-1", [1])
        assert value[:2] == make()[:2]
        assert [each.to_dict(warnings=False) for each in value] == [each.to_dict(warnings=False) for each in make()]
"""


def test_the_openai_sdks_parsed_replies_resume(tmp_path):
    resume_elsewhere(tmp_path, OPENAI)


@pytest.mark.parametrize(
    "made",
    ["Page[Base64Str](items=['aGk='])", "create_model('File', body=(list[Base64Str], ...))(body=['aGk='])"],
)
def test_a_class_is_not_made_again_without_its_serializer(tmp_path, made):
    source = f"""
    from pydantic import Base64Str

    def make():
        return {made}

    def check(value):
        assert "aGk=" in value.model_dump_json()
    """
    with pytest.raises(AssertionError, match="not loaded"):
        resume_elsewhere(tmp_path, MODELS + source)
    (again := tmp_path / "again").mkdir()
    resume_elsewhere(again, MODELS + source + "\n    KEPT = make()\n")


def test_attributes_behind_a_property_named_dict_are_kept():
    class Settings(dict):
        __dict__ = property(dict.copy)

    settings = Settings(a=1)
    settings.default = 0
    again = round_trip(settings)
    assert (again, again.default) == ({"a": 1}, 0)
