"""Public things go by their public names, and are loaded only when they are used."""

import ast
import copy
import dataclasses
import importlib
import inspect
import pickle
import traceback
import typing
from datetime import datetime, timezone

import pydantic
import pytest

import perdure
import perdure.adapters
import perdure.otel
import perdure.testing
import perdure.ui
from perdure import ErrorInfo, MemoryStore, RunFailed, UnstorableValue, Usage, Workflow, agent, for_each, human, when
from perdure._runs.events import EventKind
from perdure.testing import TIMEOUT, CrashPoint
from values.support import python

CLASSES = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in (perdure, perdure.testing, perdure.ui, perdure.otel, perdure.adapters)
    for name in package.__all__
    if inspect.isclass(getattr(package, name))
}
ERROR = ErrorInfo("ValueError", "no")
CALL = perdure.ToolCall("1", "find", "{}")
REPLY = perdure.ChatReply("hi", Usage(1, 2), (CALL,))
POINT = CrashPoint("inside", "pay", "agent")
RECORDS = [
    ERROR,
    CALL,
    REPLY,
    POINT,
    Usage(1, 2),
    perdure.ChangedRun("r", ["it is gone"]),
    perdure.Content(["n"], (1,)),
    perdure.Done("result"),
    perdure.Event("emitted", "r", "w", "0" * 32, data=1),
    perdure.Failed(1, ERROR),
    perdure.FailedQuery("select", "no"),
    perdure.ModelCall("openai", "m", [], REPLY, 0.5),
    perdure.Opaque("shop.Order", {"id": 1}),
    perdure.Retrieval("select 1", ["n"], [(1,)], failures=[perdure.FailedQuery("select", "no")]),
    perdure.testing.RecoveryReport([POINT]),
]


def name_of(cls):
    return f"{cls.__module__}.{cls.__qualname__}"


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_has_its_public_name(name):
    cls = CLASSES[name]
    assert name_of(cls) == name
    assert pickle.loads(pickle.dumps(cls)) is cls


@pytest.mark.parametrize("name", CLASSES)
def test_annotations_resolve_before_any_other_name_is_loaded(name, monkeypatch):
    for export in set(perdure.__all__) & set(vars(perdure)):
        monkeypatch.delattr(perdure, export)
    cls = CLASSES[name]
    assert typing.get_type_hints(cls).keys() >= inspect.get_annotations(cls).keys()
    if dataclasses.is_dataclass(cls):
        assert pydantic.TypeAdapter(list[cls], config={"arbitrary_types_allowed": True}).validate_python([]) == []


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: type(record).__name__)
def test_a_record_can_be_copied_validated_and_stored(record):
    cls = type(record)
    assert pickle.loads(pickle.dumps(record)) == copy.copy(record) == copy.deepcopy(record) == record
    assert pydantic.TypeAdapter(cls).validate_python(dataclasses.asdict(record)) == record
    assert (
        Workflow("w", agent(lambda: record, name="a", output_key="k"), store=MemoryStore()).run().scope["k"] == record
    )


def test_a_step_record_can_be_pickled_and_validated():
    record = perdure.StepRecord("a", "agent", "failed", datetime.now(timezone.utc), 1, error=ERROR, usage=Usage(1, 2))
    validated = pydantic.TypeAdapter(perdure.StepRecord).validate_python(dataclasses.asdict(record))
    for same in (validated, *pickle.loads(pickle.dumps(perdure.History([record])))):
        assert vars(same) == vars(record)


@pytest.mark.parametrize("name", [name for name, cls in CLASSES.items() if issubclass(cls, Exception)])
def test_an_error_prints_and_pickles_under_its_public_name(name):
    cls = CLASSES[name]
    error = cls(*{RunFailed: ("no", None), perdure.RecordedError: (ERROR,)}.get(cls, ("no",)))
    assert traceback.format_exception_only(error) == [f"{name}: {error}\n"]
    for same in (pickle.loads(pickle.dumps(error)), copy.copy(error)):
        assert (type(same), str(same)) == (cls, str(error))


def test_results_show_no_private_module():
    store = MemoryStore()
    run = Workflow("w", agent(lambda: 1, name="a", output_key="k"), human("ok", prompt="?"), store=store).run()
    context = perdure.testing.make_context()
    results = [run, run.history, run.history[0].writes, run.scope, run.pending[0].data, store.runs(), TIMEOUT]
    results += [context, context.scope, perdure.ui.create_app(store), perdure.testing.Clock()]
    shown = [f"{type(result)} {result!r}" for result in results]
    assert [text for text in shown if "._" in text or "<_" in text] == []
    assert pickle.loads(pickle.dumps(TIMEOUT)) is copy.deepcopy(TIMEOUT) is TIMEOUT


def test_the_cause_of_an_error_shows_no_private_module():
    class Price: ...

    perdure.register_type(Price, lambda price: 1, lambda stored: stored)
    with pytest.raises(UnstorableValue) as raised:
        perdure.testing.make_context({"price": Price()})
    assert name_of(type(raised.value.__cause__)) == "perdure.DataMismatch"


def test_a_warning_points_at_the_callers_line():
    perdure.set_default_store(None)
    with pytest.warns(UserWarning, match="waits in memory") as caught:
        Workflow("unkept", human("ok", prompt="?")).run()
    assert caught[0].filename == __file__


def test_events_have_the_declared_kinds():
    events = []
    steps = [
        agent(lambda ctx: ctx.emit("hi"), name="greet"),
        agent(lambda absent: None, name="extra", optional=True),
        when(lambda: True, for_each("items", lambda item: item, progress=True)),
        human("ok", prompt="?"),
    ]
    Workflow("w", *steps, store=MemoryStore(), listeners=[events.append]).run({"items": [1]})
    kinds = {event.kind for event in events}
    assert {"emitted", "skipped", "decided", "progress", "asked"} < kinds < set(typing.get_args(EventKind))


def test_type_checkers_see_the_names_that_are_loaded():
    imports = [node for node in ast.walk(ast.parse(inspect.getsource(perdure))) if isinstance(node, ast.ImportFrom)]
    modules = {alias.name: node.module for node in imports if node.level and node.module for alias in node.names}
    assert sorted(modules) == sorted(perdure.__all__) == dir(perdure)
    for name, module in modules.items():
        assert getattr(perdure, name) is getattr(importlib.import_module(f"perdure.{module}"), name)


@pytest.mark.parametrize(
    ("statement", "unused"),
    [
        ("import perdure", "dataclasses inspect perdure._values perdure._runs perdure._steps"),
        ("from perdure import SqlStore, Workflow, agent", "perdure._answers perdure._base.retrievals perdure._models"),
    ],
)
def test_importing_loads_no_heavy_module(statement, unused):
    heavy = "asyncio concurrent decimal hashlib json logging pathlib pydantic socket sqlite3 ssl traceback uuid"
    loaded = python("-c", f"import sys; before = {{*sys.modules}}; {statement}; print(*sys.modules.keys() - before)")
    assert "perdure._core" in loaded.split()
    assert set(loaded.split()) & {*heavy.split(), *unused.split()} == set()


def test_agents_and_retrievers_work_in_a_python_that_was_built_without_sqlite3(tmp_path):
    (tmp_path / "empty.db").touch()
    script = """
import sys
sys.modules["_sqlite3"] = None
from perdure import LlmAgent, SqlRetriever, Workflow
retriever = SqlRetriever(sys.argv[1], lambda messages: "select 6 * 7 as n")
answer = LlmAgent("answer", lambda messages: messages[-1]["content"], "{context}", retriever=retriever, question="?")
print(Workflow("asking", answer).run().output)
"""
    assert "42" in python("-c", script, str(tmp_path / "empty.db"))


def test_the_exit_handler_is_registered_by_the_import_and_not_later():
    script = """
import atexit
handlers = []
atexit.register = handlers.append
import perdure
at_import = handlers.count(perdure._core.close_shutdown_barrier)
from perdure import *
print(at_import, handlers.count(perdure._core.close_shutdown_barrier))
"""
    assert python("-c", script) == "1 1"
