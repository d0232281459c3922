"""Schemas that a provider would refuse, or follow to a wrong answer."""

from dataclasses import dataclass
from typing import Any

import jsonschema
import pytest

from perdure._answers import schema_of

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def variant(kind, **properties):
    properties = {"kind": {"const": kind}, **properties}
    return {"type": "object", "properties": properties, "required": list(properties)}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"type": "object"}, [{}], []),
        (
            {"properties": {"id": TEXT}, "anyOf": [{"required": ["id"]}, {"required": ["url"]}]},
            [{"id": ""}],
            [{"id": 1}],
        ),
        (
            {
                "oneOf": [{"$ref": "#/$defs/cat"}, variant("dog", age=NUMBER)],
                "$defs": {"cat": variant("cat", name=TEXT)},
            },
            [{"kind": "cat", "name": ""}, {"kind": "dog", "age": 1}],
            [{"name": ""}, {"kind": "bird"}, {"kind": "dog", "age": ""}],
        ),
        (
            {"allOf": [variant("cat"), {"properties": {"age": NUMBER}}]},
            [{"kind": "cat"}],
            [{}, {"kind": "cat", "age": ""}],
        ),
        ({"$ref": "#/$defs/cat", "$defs": {"cat": variant("cat")}}, [{"kind": "cat"}], [{}]),
        ({"anyOf": [{"$ref": "#"}, variant("cat")]}, [{"kind": "cat"}], []),
    ],
)
def test_a_tools_schema_is_one_object(api, client, server, ask, schema, valid, invalid):
    server.script("ok")
    ask(client(), "Hi", tools=[{"name": "f", "parameters": schema}])
    [tool] = server.requests[0].body["tools"]
    sent = tool["input_schema"] if api == "anthropic" else tool.get("function", tool)["parameters"]
    assert sent["type"] == "object" and "properties" in sent and not {"anyOf", "oneOf", "allOf", "$ref"} & sent.keys()
    assert all(keyword in sent["description"] for keyword in {"anyOf", "oneOf", "allOf"} & schema.keys())
    accepted = [value for value in valid + invalid if jsonschema.Draft202012Validator(sent).is_valid(value)]
    assert accepted == valid


def test_a_list_gets_items_and_a_property_keeps_any_name(client, server, ask):
    server.script("ok")
    ask(client(), "Hi", tools=[{"name": "f", "parameters": {"properties": {"anyOf": {"type": "array"}}}}])
    assert "'properties': {'anyOf': {'type': 'array', 'items': {}}}" in str(server.requests[0].body)


@pytest.mark.parametrize("hint", [dict[str, int], dict, Any, list[Any]])
def test_a_field_that_takes_anything_is_not_forced_to_be_empty(api, client, server, ask, hint):
    @dataclass
    class Counts:
        counts: hint

    server.script("ok")
    ask(client(), "Hi", schema=schema_of(Counts))
    body = server.requests[0].body
    if api == "anthropic":
        assert "output_config" not in body
    else:
        sent = body["response_format"]["json_schema"] if api == "chat" else body["text"]["format"]
        assert (sent["schema"], sent["strict"]) == (schema_of(Counts), False)
