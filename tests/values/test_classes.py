import enum
import sys
import types
from collections import namedtuple
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypedDict, TypeVar

import pydantic
import pytest

from perdure._base.errors import InvalidArgument, UnstorableValue
from perdure._core import Blob
from perdure._values import Opaque, SchemaMismatch, classes_in, decode, encode, register_type
from values.support import python, refusal, round_trip

T = TypeVar("T")


class Color(str, enum.Enum):
    RED = "r"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: int = 0


@dataclass(frozen=True, slots=True)
class Line:
    sku: str
    color: Color = Color.RED


@dataclass
class Price:
    cents: int
    unset: int = field(init=False, compare=False, repr=False)

    def __post_init__(self):
        self.cents *= 100
        self.label = f"{self.cents}c"

    @cached_property
    def handle(self):
        return object()


class Order(pydantic.BaseModel, extra="allow"):
    total: int = pydantic.Field(alias="Total")
    lines: list[Line] = []
    at: datetime | None = None
    link: pydantic.HttpUrl | None = None
    _seen: int = 0

    @pydantic.field_validator("total")
    @classmethod
    def double(cls, total):
        return total * 2


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


@pydantic.dataclasses.dataclass
class Checked:
    amount: Annotated[int, pydantic.AfterValidator(lambda amount: amount + 1)]


@pytest.fixture
def define(monkeypatch):
    """Runs code in a module named `notebook`, as a cell would."""
    module = types.ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", module)

    def run(source):
        exec(f"import enum, pydantic\nfrom dataclasses import *\nfrom typing import *\n{source}", vars(module))
        return module.Item

    return run


@pytest.mark.parametrize(
    "value",
    [
        *(Color.RED, Access.READ, Access.READ | Access.WRITE, Access(0), Point(1), {Line("a"): {Point(2)}}),
        *(Line(7), Point("not an int"), Checked(1), Page[Point](items=[(1, 2)]), pydantic.RootModel[list[int]]([1])),
        Page[int].model_construct(items="never validated"),
    ],
    ids=repr,
)
def test_instances_come_back(value):
    restored = round_trip(value)
    assert restored == value
    assert repr(restored) == repr(value)


def test_post_init_does_not_run_again():
    price = Price(2)
    assert price.handle
    assert vars(round_trip(price)) == {"cents": 200, "label": "200c"}


def test_a_model_keeps_all_its_state_and_is_not_validated_again():
    order = Order(Total=2, at="2024-01-01T00:00:00+02:00", link="https://example.com/a", note="extra")
    order._seen = 3
    restored = round_trip(order)
    assert restored == order
    assert (restored.total, restored._seen, restored.note) == (4, 3, "extra")
    assert restored.model_dump_json(exclude_unset=True) == order.model_dump_json(exclude_unset=True)


def test_a_secret_or_an_unstorable_attribute_is_refused():
    assert "at value.items[0]" in refusal(Page[pydantic.SecretStr](items=["hunter2"]))
    price = Price(1)
    price.client = object()
    assert "['client']" in refusal(price)


def test_local_classes_of_one_name_are_told_apart():
    rows = [namedtuple("Row", "a")(1), namedtuple("Row", "b c")(2, 3)]
    assert [type(row) for row in round_trip(rows)] == [type(row) for row in rows]


HEADS = ["@dataclass\nclass Item:", "class Item(NamedTuple):", "class Item(pydantic.BaseModel):"]


@pytest.mark.parametrize("head", HEADS)
def test_the_newest_definition_is_used_and_may_add_a_default(define, head):
    old = define(f"{head}\n a: int\n b: str")
    blob = encode(old(a=1, b="x"), "item")
    new = define(f"{head}\n b: str\n a: float\n c: int = 5")
    for classes in (None, classes_in([old])):
        restored = decode(blob, classes, strict=True)
        assert (type(restored), restored.a, restored.b, restored.c) == (new, 1, "x", 5)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ("b: int = 0", "no longer has the field 'a'"),
        ("a: list[int]; b: int", "new field 'b' has no default"),
        ("a: str", "'a' is not of that field's type"),
        ("a: Optional[list[str]]", "'a' is not of that field's type"),
    ],
)
def test_a_mismatch_is_opaque_or_raises(define, head, fields, reason):
    item = define(f"{head}\n a: list[int]")(a=[1])
    blob = encode([item], "items")
    define(f"{head}\n {fields}")
    assert decode(blob) == decode(blob, strict=True, lenient={"notebook.Item"}) == [Opaque("notebook.Item", {"a": [1]})]
    assert encode(decode(blob), "items") == blob
    with pytest.raises(SchemaMismatch, match=reason) as raised:
        decode(blob, strict=True)
    assert (raised.value.type_name, raised.value.loaded) == ("notebook.Item", True)
    assert "redefined" in refusal(item)


def test_a_removed_member_is_a_mismatch(define):
    blob = encode(define("Item = enum.Enum('Item', 'A B', module='notebook')").B, "item")
    define("Item = enum.Enum('Item', 'A')")
    assert decode(blob) == Opaque("notebook.Item", "B")


def test_a_class_that_is_no_longer_hashable_is_a_mismatch(define):
    item = define("@dataclass(frozen=True)\nclass Item:\n a: int")
    blob = encode({item(1), item(2)}, "items")
    define("@dataclass\nclass Item:\n a: int")
    assert decode(blob) == {Opaque("notebook.Item", {"a": 1}), Opaque("notebook.Item", {"a": 2})}


def test_stored_bytes_import_nothing_and_call_nothing(monkeypatch):
    calls = []
    lazy = types.ModuleType("lazy")
    lazy.__getattr__ = calls.append
    lazy.Plain = type("Plain", (), {"__new__": lambda *arguments, **named: calls.append("new")})
    lazy.function = calls.append
    monkeypatch.setitem(sys.modules, "lazy", lazy)
    for name in ("this.Zen", "lazy.Missing", "lazy.Plain", "lazy.function"):
        for kind in ("object", "enum", "registered", name):
            stored = Opaque(name, {"a": 1}, kind)
            assert decode(encode(stored, "value")) == stored
    assert "this" not in sys.modules
    assert calls == []


SCRIPT = """
import multiprocessing, os, sys
from dataclasses import dataclass
from perdure._core import Blob
from perdure._values import classes_in, decode, encode

@dataclass
class Ticket:
    id: int

def write():
    print(encode(Ticket(7), "ticket").bytes().hex())

def read(text):
    print(decode(Blob(bytes.fromhex(text)), classes_in([Ticket]), strict=True) == Ticket(7))

if __name__ == "__main__" and "SPAWN" in os.environ:
    multiprocessing.get_context("spawn").Process(target=write).start()
elif __name__ == "__main__":
    read(sys.argv[1]) if sys.argv[1:] else write()
"""


def test_a_script_finds_its_classes_whether_run_or_imported(tmp_path):
    (tmp_path / "desk.py").write_text(SCRIPT)
    from_main = python("desk.py", cwd=tmp_path)
    imported = python("-c", "import desk; desk.write()", cwd=tmp_path)
    assert python("desk.py", cwd=tmp_path, SPAWN="1") == from_main
    assert python("-c", f"import desk; desk.read({from_main!r})", cwd=tmp_path) == "True"
    assert python("desk.py", imported, cwd=tmp_path) == "True"

    blob = Blob(bytes.fromhex(imported))
    assert blob.canonical() == Blob(bytes.fromhex(from_main)).canonical()
    assert decode(blob) == Opaque("desk.Ticket", {"id": 7})
    with pytest.raises(SchemaMismatch) as raised:
        decode(blob, strict=True)
    assert not raised.value.loaded


def test_classes_are_found_through_annotations():
    @dataclass
    class Node:
        hidden: "NotImported"  # noqa: F821
        children: "list[Node]"
        access: Literal[Access.READ]

    class Envelope(TypedDict):
        node: Node

    found = classes_in([dict[str, Annotated[Order | None, "doc"]], tuple[Envelope, ...], int, Any, "text", None])
    assert set(found.values()) == {Order, Line, Color, Envelope, Node, Access}


def test_a_registered_type_comes_back():
    class Money:
        def __init__(self, cents):
            self.cents = cents

    register_type(Money, lambda money: {"cents": money.cents}, lambda data: Money(data.pop("cents")))
    assert round_trip([Money(5)])[0].cents == 5
    assert "Tip" in refusal(type("Tip", (Money,), {})(1))


def test_a_registered_type_that_would_not_load_is_refused():
    class Broken:
        pass

    register_type(Broken, lambda _: 0, lambda data: 1 / data)
    assert "ZeroDivisionError" in refusal(Broken())
    register_type(Broken, lambda _: 0, lambda _: None)
    assert "decoded it as a NoneType" in refusal(Broken())
    register_type(Broken, lambda broken: broken, lambda broken: broken)
    assert "contains itself" in refusal(Broken())
    register_type(Broken, lambda broken: broken.missing, lambda _: Broken())
    with pytest.raises(UnstorableValue, match=r"at value\[0\]") as raised:
        encode([Broken()], "value")
    assert isinstance(raised.value.__cause__, AttributeError)


@pytest.mark.parametrize("arguments", [(dict, str, str), ("Money", str, str), (Line, None, str)])
def test_a_bad_registration_is_refused(arguments):
    with pytest.raises(InvalidArgument):
        register_type(*arguments)
