"""What a type checker, and a tool that reads annotations, make of the public calls."""

import inspect
import os
import subprocess
import sys
import typing
from pathlib import Path

import pydantic
import pytest

import perdure
from perdure._retriever.arguments import RetrieverOptions
from perdure._steps.options import AgentOptions


def test_a_checker_accepts_what_is_right_and_reports_what_is_wrong():
    # Without the other installed packages, mypy does not spend its time on those that Perdure can optionally use.
    flags = ["--strict", "--config-file=", "--no-site-packages", "--follow-imports=silent", f"--cache-dir={os.devnull}"]
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *flags, Path(__file__).with_name("typed_program.py")],
        env=os.environ | {"MYPYPATH": str(Path(__file__).parents[2] / "python")},
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr


@pytest.mark.parametrize(("options", "cls"), [(AgentOptions, perdure.Agent), (RetrieverOptions, perdure.SqlRetriever)])
def test_typed_options_are_those_of_the_constructor_that_gets_them(options, cls):
    hints = typing.get_type_hints(cls.__init__)
    keywords = [p.name for p in inspect.signature(cls).parameters.values() if p.kind is p.KEYWORD_ONLY]
    assert typing.get_type_hints(options) == {name: hints[name] for name in keywords if not name.startswith("_")}


@pytest.mark.parametrize(
    "function",
    [
        perdure.agent,
        perdure.tool,
        perdure.supervisor,
        perdure.Tool.__init__,
        perdure.LlmAgent.__init__,
        perdure.McpTools.__init__,
        perdure.Planner.__init__,
        perdure.OpenAIChat.__init__,
        perdure.SqlRetriever.as_agent,
        perdure.SqlRetriever.as_tool,
    ],
    ids=lambda function: function.__qualname__,
)
def test_annotations_of_calls_with_options_can_be_evaluated(function):
    assert "options" in typing.get_type_hints(function)


@pytest.mark.parametrize("name", ["Step", "Agent", "Tool", "McpTools", "LlmAgent", "Planner", "Workflow"])
def test_annotations_of_steps_can_be_evaluated(name):
    assert typing.get_type_hints(getattr(perdure, name))["_kind"] == typing.ClassVar[str]


def test_annotations_of_a_turn_can_be_evaluated():
    assert typing.get_type_hints(perdure.Turn)["ctx"] is perdure.Context


REPLY = perdure.ChatReply("Hello", perdure.Usage(3, 1), (perdure.ToolCall("1", "refund", "{}"),))


@pytest.mark.parametrize(
    "value",
    [
        REPLY,
        perdure.ModelCall("openai", "small", [{"role": "user", "content": "Hi"}], REPLY, 0.5),
        perdure.Retry(attempts=2, max_backoff=1.5, on=KeyError),
        perdure.ChatMemory(window=4),
        perdure.Done("result"),
        perdure.ChangedRun("T-1", ["a step is gone"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_pydantic_can_validate_public_dataclasses(value):
    adapter = pydantic.TypeAdapter(type(value))
    assert adapter.validate_python(adapter.dump_python(value)) == value
