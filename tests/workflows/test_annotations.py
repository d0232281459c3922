import sys
from dataclasses import dataclass
from typing import Annotated

import pydantic
import pytest
from pydantic import Field

from perdure import (
    Context,
    InvalidArgument,
    LlmAgent,
    RunFailed,
    agent,
    tool,
)
from perdure.testing import ScriptedModel
from support.agents import flow, spec_of, tell, use, using


def search(
    limit: int = Field(le=50, description="How many"),
    tags: list[str] = Field(default_factory=list, max_length=1),  # noqa: B008
    page: int | None = Field(1, ge=1),
):
    return repr((limit, tags, page))


def test_a_field_gives_a_tools_bounds_description_and_default():
    schema = spec_of(search)["parameters"]
    assert schema["required"] == ["limit"]
    assert schema["properties"]["limit"] == {"type": "integer", "maximum": 50, "description": "How many"}
    bad = [
        use("search"),
        use("search", limit=51),
        use("search", limit=1, tags=["a", "b"]),
        use("search", limit=1, page=0),
    ]
    *refusals, said = using([search], *bad, use("search", limit=50)).run().output.split(" | ")
    assert [refusal[:6] for refusal in refusals] == ["Error:"] * 4 and said == "(50, [], 1)"


def test_a_field_gives_an_agents_bounds_and_default():
    def annotated(limit: Annotated[int, Field(le=50)]):
        return limit

    def nested(limit: pydantic.conint(le=50) | None):
        return limit

    assert flow(search, annotated).run({"limit": 5}).history[0].result == "(5, [], 1)"
    assert flow(agent(search, optional=True)).run().history[0].missing == "limit"
    for step in (search, annotated, nested):
        with pytest.raises(RunFailed, match="less than or equal to 50") as caught:
            flow(step).run({"limit": 51})
        assert isinstance(caught.value.__cause__, InvalidArgument)


def test_a_field_in_a_plain_dataclass_is_enforced():
    @dataclass
    class Refund:
        amount: int = Field(5, le=50)

    model = ScriptedModel('{"amount": 51}', "{}")
    assert flow(LlmAgent("a", model, "?", output_type=Refund)).run().output == Refund(5)


LAZY = """
from dataclasses import dataclass
from typing import TYPE_CHECKING
from perdure import LlmAgent, Workflow, agent, tool, when
from perdure.testing import check_recovery
if TYPE_CHECKING:
    from decimal import Decimal
    from perdure import Context

@tool
def brew(pot: Pot, ctx: Context | None) -> Decimal:
    return f"{pot.size} in {ctx.run_id}"

@dataclass
class Pot:
    size: int

def model(messages: list[Decimal], tools: list[Decimal]):
    return tell(messages) or use("brew", pot={"size": 2})

def is_dear(price: Decimal):
    return price > 1

def build() -> Later:
    return Workflow("w", when(is_dear, LlmAgent("a", model, "?", tools=[brew])))

output = build().run({"price": 2}, run_id="r").output
check_recovery(build, {"price": 2})
"""


@pytest.mark.parametrize("is_lazy", [False] + [True] * (sys.version_info >= (3, 14)))
def test_annotations_may_name_what_is_not_defined_yet(is_lazy, monkeypatch):
    module = type(sys)("teahouse")
    monkeypatch.setitem(sys.modules, "teahouse", module)
    module.tell, module.use = tell, use
    exec("from __future__ import annotations\n" * (not is_lazy) + LAZY, vars(module))
    assert module.output == "2 in r"


def test_a_type_that_is_never_defined_is_refused_when_the_agent_is_built():
    def look(order: "Missing", ctx: Context):  # noqa: F821
        pass

    with pytest.raises(InvalidArgument, match="Missing"):
        using([tool(look)])
