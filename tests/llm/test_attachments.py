import random
from dataclasses import dataclass, field

import attrs
import pytest
from pydantic import BaseModel, Field

from perdure import Attachment, LlmAgent, RunFailed, SqlStore, agent, for_each, supervisor, tool
from perdure.testing import ScriptedModel
from support.agents import flow, results, said, use
from support.stores import DictStore

PHOTO = Attachment(random.Random(1).randbytes(50_000), "image/png", "cat.png")
OTHER = Attachment(b"other", "image/png")


@dataclass
class Mail:
    subject: str
    files: list[Attachment]


def first_prompt(prompt, inputs, **options):
    model = ScriptedModel("ok")
    flow(LlmAgent("a", model, prompt, **options)).run(inputs)
    return model.prompts[0][-1]["content"]


@pytest.mark.parametrize(
    ("prompt", "attachments", "expected"),
    [
        ("Look", "photo", ["Look", PHOTO]),
        ("Look", ["none", "several", "photo"], ["Look", OTHER, PHOTO, PHOTO]),
        ("Look", lambda mail: mail.files, ["Look", OTHER, PHOTO]),
        ("Look", lambda scope: scope["mail"].files[1], ["Look", PHOTO]),
        ("Look", lambda: None, "Look"),
        ("Look at {photo}", None, [f"Look at {PHOTO}", PHOTO]),
        ("Look at {photo}", (), f"Look at {PHOTO}"),
        ("{mail.subject} {photo.name}", None, "Hi cat.png"),
    ],
)
def test_what_is_attached(prompt, attachments, expected):
    inputs = {"photo": PHOTO, "none": None, "several": [OTHER, PHOTO], "mail": Mail("Hi", [OTHER, PHOTO])}
    assert first_prompt(prompt, inputs, attachments=attachments) == expected


@dataclass
class Claim:
    shown: Attachment
    passport: Attachment = field(repr=False)


class ClaimModel(BaseModel):
    shown: Attachment
    passport: Attachment = Field(repr=False)


@attrs.define
class ClaimRecord:
    shown: Attachment
    passport: Attachment = attrs.field(repr=False)


class Titled(Mail):
    def __str__(self):
        return self.subject


@pytest.mark.parametrize("cls", [Claim, ClaimModel, ClaimRecord])
def test_an_attachment_in_a_hidden_field_is_sent_only_if_it_is_named(cls):
    claim = cls(shown=OTHER, passport=PHOTO)
    assert first_prompt("{claim}", {"claim": claim})[1:] == [OTHER]
    assert first_prompt("{claim.passport}", {"claim": claim})[1:] == [PHOTO]
    model = ScriptedModel(use("fetch"), "ok")
    LlmAgent("a", model, "?", tools=[tool(lambda: claim, name="fetch")])()
    assert model.prompts[1][-1]["content"][1:] == [OTHER]


def test_a_class_with_its_own_text_shows_no_attachments():
    assert first_prompt("{mail}", {"mail": Titled("Hi", [PHOTO])}) == "Hi"


def test_a_supervisor_sees_the_attachments_of_its_prompt():
    model = ScriptedModel('{"agent": "work"}', '{"agent": "done"}')
    supervisor(model, agent(lambda: 1, name="work"), prompt="Route {photo}")(photo=PHOTO)
    assert [messages[1]["content"][1:] for messages in model.prompts] == [[PHOTO], [PHOTO]]


@pytest.mark.parametrize("value", [b"png", "cat.png", [PHOTO, b"png"], {"a": PHOTO}])
def test_anything_else_is_refused(value):
    with pytest.raises(RunFailed, match=r"'photo' in attachments= holds a \w+; give an Attachment"):
        first_prompt("Look", {"photo": value}, attachments="photo")


def test_the_keys_are_inputs():
    with pytest.raises(RunFailed, match="MissingArgument"):
        first_prompt("Look", {}, attachments="photo")
    skipped = flow(LlmAgent("a", ScriptedModel(), "Look", attachments="photo", optional=True)).run()
    assert skipped.history[0].missing == "photo"


def three_rounds(messages):
    return (
        str(sum(PHOTO in content for content in said(messages) if isinstance(content, list)))
        if len(results(messages)) == 3
        else use("look")
    )


@pytest.mark.parametrize("source", ["key", "template", "function of the scope", "function", "item", "tool"])
def test_an_attachment_is_stored_once(source):
    store, shown = DictStore(), [PHOTO] * (source == "tool")
    attachments = {"key": "photo", "function of the scope": lambda scope: scope["photo"], "function": lambda: PHOTO}
    look = tool(lambda: shown and shown.pop(), name="look")
    prompt = "{photo}" if source in ("template", "item") else "?"
    step = LlmAgent("a", three_rounds, prompt, tools=[look], attachments=attachments.get(source))
    inputs = {"function": {}, "tool": {}, "item": {"photos": [PHOTO]}}.get(source, {"photo": PHOTO})
    run = flow(for_each("photos", step, item_key="photo") if source == "item" else step, store=store).run(inputs)
    assert list(run.output) == ["1"]
    assert b"".join(store.load(run.id, 0)).count(PHOTO.data[:100]) == 1


def test_the_prompt_keeps_an_attachment_that_a_tool_replaces(tmp_path):
    def build(store):
        edit = tool(lambda: OTHER, name="edit", output_key="photo")
        model = lambda messages: [use("edit"), use("wait"), repr(said(messages))][len(results(messages))]  # noqa: E731
        tools = [edit, tool(lambda: "go", name="wait", approval=True)]
        return flow(LlmAgent("a", model, "Look", tools=tools, attachments="photo"), store=store)

    large = Attachment(PHOTO.data * 20, "image/png", "large.png")
    with SqlStore(tmp_path / "runs.db") as store:
        build(store).run({"photo": large}, run_id="r").pending[0].complete(True)
    with SqlStore(tmp_path / "runs.db") as store:
        assert build(store).resume("r").output == repr([["Look", large], "", [str(OTHER), OTHER], "", "go"])


@pytest.mark.parametrize(
    ("result", "content"),
    [
        (["Before", PHOTO, "after"], ["Before", PHOTO, "after"]),
        (Mail("Hi", [OTHER]), [f'{{"subject": "Hi", "files": ["{OTHER}"]}}', OTHER]),
        (["only", "text"], '["only", "text"]'),
    ],
)
def test_a_tools_result(result, content):
    model = ScriptedModel(use("look"), "ok")
    flow(LlmAgent("a", model, "?", tools=[tool(lambda: result, name="look")])).run()
    assert results(model.prompts[1]) == [content]


def test_memory_says_that_an_attachment_is_gone(store):
    model = ScriptedModel("A cat.", "Who knows?")
    chat = flow(LlmAgent("a", model, "{text}", attachments="photo"), store=store)
    for photo in (PHOTO, None):
        chat.run({"text": "What?", "photo": photo}, conversation_id="c")
    assert said(model.prompts[1]) == [f"What?\n{PHOTO} is no longer shown.", "A cat.", "What?"]
