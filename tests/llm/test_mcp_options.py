import sys
from contextlib import closing
from pathlib import Path

from perdure import LlmAgent, McpTools
from support.agents import flow


def test_a_description_goes_before_each_tools_own():
    command = [sys.executable, Path(__file__).with_name("mcp_server.py")]
    with closing(McpTools(command, only="add", description="The staging shop.")) as shop:
        described = flow(LlmAgent("a", lambda messages, tools: tools[0]["description"], "?", tools=[shop])).run().output
    assert described.startswith("The staging shop.\n\n")
