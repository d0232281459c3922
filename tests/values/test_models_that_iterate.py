"""A pydantic model is shown by its fields, even if `dict(model)` would give something else or fail."""

import pytest
from pydantic import BaseModel, RootModel

from perdure import LlmAgent
from perdure._cli.json_form import json_form
from perdure._text import as_text


class Tags(RootModel[list[str]]):
    def __iter__(self):
        return iter(self.root)


class Keyring(BaseModel):
    keys: list[str]


MODELS = [
    (Tags(["red", "green"]), {"root": ["red", "green"]}),
    (Tags(["en", "de"]), {"root": ["en", "de"]}),
    (Keyring(keys=["front"]), {"keys": ["front"]}),
]


@pytest.mark.parametrize(("value", "fields"), MODELS)
def test_a_prompt_shows_it(value, fields):
    echo = LlmAgent("echo", lambda messages: messages[-1]["content"], "{value}")
    assert echo(value=value) == str(value)


@pytest.mark.parametrize(("value", "fields"), MODELS)
def test_its_text_has_its_fields_beside_a_value_that_json_cannot_hold(value, fields):
    assert as_text([value, b"x"]) == as_text([fields, b"x"])


@pytest.mark.parametrize(("value", "fields"), MODELS)
def test_the_command_line_shows_its_fields(value, fields):
    assert json_form(value) == fields
