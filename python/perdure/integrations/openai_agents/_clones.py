"""Clones of a program's agents whose calls are recorded."""

import copy
from dataclasses import replace
from typing import Any

from agents import Agent, Handoff, InputGuardrail, RunContextWrapper, Tool

from perdure import ToolCall
from perdure.adapters import Recorder

from ._models import recorded_model
from ._servers import Servers
from ._tools import RecordedTools, check_tools, result_of


class Clones:
    def __init__(self, recorder: Recorder, tools: RecordedTools, servers: Servers) -> None:
        self._recorder, self._tools, self._servers = recorder, tools, servers
        #: Each agent is kept beside its clone, so that its id is not used again.
        self._clones: dict[int, tuple[Agent[Any], Agent[Any]]] = {}

    def of(self, agent: Agent[Any]) -> Agent[Any]:
        if id(agent) in self._clones:
            return self._clones[id(agent)][1]
        check_tools(agent)
        # The clone is known before its handoffs are, since they may lead back to it.
        self._clones[id(agent)] = agent, (clone := agent.clone())

        async def get_mcp_tools(run_context: RunContextWrapper[Any]) -> list[Tool]:
            clone.mcp_servers = [await self._servers.connected(server) for server in agent.mcp_servers]
            return [self._tools.recorded(tool, clone) for tool in await type(clone).get_mcp_tools(clone, run_context)]

        vars(clone)["get_mcp_tools"] = get_mcp_tools
        clone.model = recorded_model(self._recorder, agent.model)
        clone.tools = [self._tools.recorded(tool, clone) for tool in agent.tools]
        clone.input_guardrails = self.input_guardrails(agent.input_guardrails, f"agent {agent.name}")
        clone.handoffs = [self.of(each) if isinstance(each, Agent) else self._handoff(each) for each in agent.handoffs]
        return clone

    def input_guardrails(self, guardrails: list[InputGuardrail[Any]], owner: str) -> list[InputGuardrail[Any]]:
        """Output guardrails need no record, since nothing follows them."""

        def recorded(position: int, guardrail: InputGuardrail[Any]) -> InputGuardrail[Any]:
            async def check(context: Any, agent: Agent[Any], input: Any) -> Any:
                return await self._recorder.once(
                    f"guardrail {guardrail.get_name()}[{owner} {position}]",
                    lambda: result_of(guardrail.guardrail_function, context, agent, input),
                    lambda verdict: verdict.tripwire_triggered,
                    overlaps_model=True,
                )

            return replace(guardrail, guardrail_function=check, name=guardrail.get_name())

        return [recorded(position, guardrail) for position, guardrail in enumerate(guardrails, 1)]

    def _handoff(self, handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        """A handoff's callback is recorded if its target is known without it, as it is for those of `handoff()`."""
        target: Any = handoff._agent_ref and handoff._agent_ref()

        async def invoke(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            async def call_back() -> str:
                chosen.append(await handoff.on_invoke_handoff(context, arguments))
                return chosen[0].name

            chosen: list[Agent[Any]] = []
            call = ToolCall("", handoff.tool_name, arguments)
            await (self._recorder.tool(call, call_back) if target else call_back())
            return self.of(target or chosen[0])

        clone = copy.copy(handoff)
        clone.on_invoke_handoff = invoke
        clone.is_enabled = self._tools.recorded_switch(handoff.tool_name, handoff.is_enabled)
        return clone
