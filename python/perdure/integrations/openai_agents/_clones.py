"""Clones of a program's agents whose calls are recorded."""

import copy
import json
from dataclasses import replace
from typing import Any

from agents import Agent, Handoff, InputGuardrail, RunContextWrapper, Tool

from perdure import Recorder, ToolCall

from ._models import recorded_model
from ._servers import Servers
from ._tools import Tools, check_tools, result_of


class Clones:
    def __init__(self, recorder: Recorder, tools: Tools, servers: Servers) -> None:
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
        clone.input_guardrails = self.input_guardrails(agent.input_guardrails)
        clone.handoffs = [self.of(each) if isinstance(each, Agent) else self._handoff(each) for each in agent.handoffs]
        return clone

    def input_guardrails(self, guardrails: list[InputGuardrail[Any]]) -> list[InputGuardrail[Any]]:
        """Output guardrails need no record, since nothing follows them."""

        def recorded(guardrail: InputGuardrail[Any]) -> InputGuardrail[Any]:
            name = guardrail.get_name()
            uses[name] = 0

            async def check(context: Any, agent: Agent[Any], input: Any) -> Any:
                # A guardrail runs beside the model's call, so its name must not depend on which of them is first.
                uses[name] += 1
                stored = f"guardrail {name}[{agent.name}][{guardrails.index(guardrail)}][{uses[name]}]"
                function = guardrail.guardrail_function
                return await self._recorder.ctx.aonce(stored, result_of, function, context, agent, input)

            return replace(guardrail, guardrail_function=check, name=name)

        uses: dict[str, int] = {}
        return list(map(recorded, guardrails))

    def _handoff(self, handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        """A handoff's callback is recorded if its target is known without it, as it is for those of `handoff()`."""
        reference = getattr(handoff, "_agent_ref", None)
        target = reference and reference()

        async def invoke(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            async def call_back() -> str:
                chosen.append(await handoff.on_invoke_handoff(context, arguments))
                return chosen[0].name

            chosen: list[Agent[Any]] = []
            call = ToolCall("", handoff.tool_name, arguments or json.dumps({}))
            await (self._recorder.tool(call, call_back) if target else call_back())
            return self.of(target or chosen[0])

        clone = copy.copy(handoff)
        clone.on_invoke_handoff = invoke
        return clone
