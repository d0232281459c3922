import importlib
from pathlib import Path

import pytest

import perdure
from perdure import ChatReply, MemoryStore, ModelCall, Opaque, Status, ToolCall, Usage, Workflow, human
from perdure._answers import describe_type, find_type
from perdure._planners.rounds import Round
from perdure._values import decode, encode
from perdure._values.instances import flattener_of
from perdure._values.limits import Refusal
from perdure._values.registry import name_of
from values.support import canonical, python, refusal

REPLY = ChatReply("hi", Usage(1, 2), (ToolCall("1", "find", "{}"),))
VALUES = [Status.WAITING, Usage(1, 2), REPLY, ModelCall("openai", "m", [], REPLY, 0.5)]


def under_private_names(value):
    """The value in the form in which format 1 first stored it."""
    if isinstance(value, Status):
        return Opaque("perdure._run.Status", value.name, "enum")
    if isinstance(value, list | tuple):
        return type(value)(map(under_private_names, value))
    if isinstance(value, Usage | ChatReply | ToolCall | ModelCall):
        module = "_usage" if isinstance(value, Usage) else "_models.replies"
        later = ("provider_data", "tools", "address")
        fields = {name: under_private_names(field) for name, field in vars(value).items() if name not in later}
        return Opaque(f"perdure.{module}.{type(value).__name__}", fields)
    return value


def own_classes():
    """The integrations are left out, since they need libraries that not every Python has."""
    root = Path(perdure.__file__).parent
    for path in root.rglob("*.py"):
        parts = path.relative_to(root.parent).with_suffix("").parts
        if not {"__main__", "integrations"} & set(parts):
            members = vars(importlib.import_module(".".join(parts).removesuffix(".__init__"))).values()
            yield from (cls for cls in members if isinstance(cls, type) and cls.__module__.split(".")[0] == "perdure")


def is_stored_by_name(cls):
    try:
        return cls not in (Opaque, perdure.ErrorInfo, perdure.Failed) and flattener_of(cls) is not None
    except Refusal:
        return False


def test_each_own_class_is_stored_under_a_public_name_or_refused():
    stored = set()
    for cls in {cls for cls in own_classes() if is_stored_by_name(cls)}:
        package = next(
            (p for p in (perdure, perdure.testing, perdure.ui) if getattr(p, cls.__name__, None) is cls), None
        )
        if package:
            assert cls.__name__ in package.__all__
            assert name_of(cls) == f"{package.__name__}.{cls.__name__}"
            stored.add(name_of(cls))
        else:
            blank = next(iter(cls)) if hasattr(cls, "__members__") else cls.__mro__[-2].__new__(cls)
            assert "internal to Perdure" in refusal(blank)
    assert stored >= {f"perdure.{name}" for name in ("Status", "Usage", "ChatReply", "ToolCall", "Retrieval", "Event")}
    assert "internal to Perdure" in refusal(Round(None, [], set(), [], [], {}))


def test_stored_bytes_hold_no_private_name():
    stored = encode(VALUES, "values").bytes()
    assert b"perdure.Usage" in stored
    assert b"perdure._" not in stored
    assert describe_type(list[Usage]) == '["list", ["class", "perdure.Usage"]]'


@pytest.mark.parametrize("form", [list, under_private_names])
def test_either_name_is_read_before_the_class_is_first_used(form):
    script = f"""
import sys
from perdure._core import Blob
from perdure._values import decode
assert not any("replies" in module for module in sys.modules)
print(decode(Blob({encode(form(VALUES), "values").bytes()!r}), strict=True))
"""
    assert python("-c", script) == repr(VALUES)


def test_a_private_name_is_read_wherever_the_class_lives():
    assert decode(encode(Opaque("perdure._gone.away.Usage", {"input_tokens": 3}), "usage")) == Usage(3)
    assert find_type('["class", "perdure._gone.away.ToolCall"]') is ToolCall


def test_a_value_is_the_same_under_either_name():
    assert canonical(under_private_names(VALUES)) == canonical(VALUES)
    store = MemoryStore()
    flow = Workflow("w", human("ok", prompt="?", answer_type=None), store=store)
    flow.run({"values": under_private_names(VALUES)}, run_id="r")
    store.complete("r", "ok", under_private_names(VALUES))
    store.complete("r", "ok", VALUES)
    assert flow.run({"values": VALUES}, run_id="r").output == VALUES


def test_fields_that_came_after_the_release_are_stored_when_they_are_set(store):
    call = ModelCall("openai", "m", [], ChatReply("hi", provider_data={}), 0.5, [{"name": "f"}], "http://host")
    stored = store.get(Workflow("w", human("ok", prompt="?"), store=store).run({"call": call}).id).scope["call"]
    assert (stored, stored.reply.provider_data) == (call, {})
