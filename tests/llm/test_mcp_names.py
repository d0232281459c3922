import json
import re

import jsonschema
import pytest
from mcp.server import Server
from mcp.types import CallToolResult, ListToolsResult, TextContent, Tool

from llm.mcp_server import calling, connected
from perdure import LlmAgent
from support.agents import spec_of

TEXT = {"type": "string"}
SEARCH = {
    "type": "object",
    "properties": {"$filter": TEXT, "ids[]": {"type": "array"}, "a.b": TEXT},
    "required": ["$filter"],
    "additionalProperties": False,
}


def echoing(schemas):
    """A server that lists one tool on each page. Each answers with its name and its arguments."""

    async def list_tools(context, params):
        page = int((params and params.cursor) or 0)
        name, schema = list(schemas.items())[page]
        following = str(page + 1) if page + 1 < len(schemas) else None
        return ListToolsResult(tools=[Tool(name=name, input_schema=schema)], next_cursor=following)

    async def call_tool(context, params):
        return CallToolResult(content=[TextContent(type="text", text=json.dumps([params.name, params.arguments]))])

    return Server("s", on_list_tools=list_tools, on_call_tool=call_tool)


def named(*names):
    return echoing({name: {"type": "object"} for name in names})


def names_of(given):
    return LlmAgent("a", lambda messages, tools: " ".join(spec["name"] for spec in tools), "?", tools=[given])().split()


def received(tools, name, /, **arguments):
    return json.loads(calling(tools, name, **arguments).run().output)


def test_tools_whose_names_collide_get_the_same_distinct_names_in_any_order():
    on_server = ["a.b", "a_b", "a/b", "c.d", "x" * 64 + "1", "x" * 64 + "2", "读", "写"]
    with connected(named(*on_server)) as tools, connected(named(*reversed(on_server))) as reordered:
        names = names_of(tools)
        assert names == names_of(reordered)[::-1] and all(
            re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in names
        )
        assert [received(tools, name)[0] for name in names] == list(on_server)
    assert "c_d" in names


def test_a_recorded_call_does_not_go_to_a_new_tool_that_takes_its_name(store):
    with connected(named("a.b"), approval=True) as tools:
        calling(tools, "a_b", store).run(run_id="r").pending[0].complete(True)
    with connected(named("a.b", "a_b"), approval=True) as tools:
        assert calling(tools, "a_b", store).resume("r").output == "Error: There is no tool 'a_b' any more."


def test_parameters_are_renamed_for_the_model_and_back_for_the_server():
    with connected(echoing({"search": SEARCH})) as tools:
        schema = spec_of(tools)["parameters"]
        assert list(schema["properties"]) == ["filter", "ids", "a.b"] and schema["required"] == ["filter"]
        assert received(tools, "search", filter="x", ids=[{"ids": 1}])[1] == {"$filter": "x", "ids[]": [{"ids": 1}]}
        assert received(tools, "search", **{"$filter": "x"})[1] == {"$filter": "x"}
        assert "'filter' is a required property" in calling(tools, "search").run().output
        assert "give it once" in calling(tools, "search", **{"filter": "x", "$filter": "y"}).run().output


def test_an_approval_rule_sees_the_servers_names_and_a_new_process_maps_them_back(store):
    for status in ("waiting", "completed"):
        with connected(echoing({"search": SEARCH}), approval=lambda given: given.get("$filter") == "all") as tools:
            run = calling(tools, "search", store, filter="all").run(run_id="r")
        assert run.status == status
        for pending in run.pending:
            pending.complete(True)
    assert json.loads(run.output) == ["search", {"$filter": "all"}]


def test_parameters_whose_new_names_collide():
    on_server = ["top", "$top", "@top", "", "名", "p" * 65, "p" * 66]
    with connected(echoing({"t": {"type": "object", "properties": dict.fromkeys(on_server, TEXT)}})) as tools:
        names = list(spec_of(tools)["parameters"]["properties"])
        assert names[0] == "top" and all(re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII) for name in names)
        assert received(tools, "t", **dict(zip(names, on_server, strict=True)))[1] == {name: name for name in on_server}


NODE = {"properties": {"$id": TEXT, "next": {"$ref": "#/$defs/Node"}}, "required": ["$id"]}


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/$defs/Node", "$defs": {"Node": NODE}},
        {"anyOf": [{"$ref": "#/$defs/Node"}], "$defs": {"Node": NODE}},
        {"properties": {"$id": TEXT, "next": {"$ref": "#"}}, "required": ["$id"]},
        {
            "properties": {"$id": TEXT, "next": {"properties": {"$id": {"$ref": "#/properties/$id"}}}},
            "dependentRequired": {"next": ["$id"]},
        },
    ],
)
def test_references_still_resolve_and_nested_objects_keep_their_names(schema):
    arguments = {"id": "a", "next": {"$id": "b"}}
    with connected(echoing({"t": {"type": "object", **schema}})) as tools:
        offered = jsonschema.Draft202012Validator(spec_of(tools)["parameters"])
        assert offered.is_valid(arguments) and not offered.is_valid({"id": "a", "next": {"$id": 1}})
        assert received(tools, "t", **arguments)[1] == {"$id": "a", "next": {"$id": "b"}}
